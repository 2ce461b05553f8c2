"""Fleet mode, through a Kafka-protocol broker."""

import shutil
from concurrent.futures import ThreadPoolExecutor

from e2e.backlog import check_rows, logs_of, read_logs
from e2e.bench import Bench, Cost, Table, measure, new_site, scratch
from rig.kafka import Topic, run_broker
from rig.site import Node, Site
from rig.traffic import DELEGATIONS

PARTITIONS = 4


def archive_topic(site: Site, topic: Topic, rows: int) -> Cost:
    cost = measure(site, "archiver", *site.archiver_flags(), *topic.flags(), "--once")
    check_rows(site, DELEGATIONS, rows)
    return cost


def archiver(bench: Bench) -> Table:
    """An agent publishes dense logs, and one archiver stores them in a directory. The broker's cost is left out."""
    logs = logs_of(bench, "dense")
    with scratch() as folder, run_broker(folder) as brokers, new_site() as site:
        topic = Topic(brokers, PARTITIONS)
        agent = read_logs(site, logs, lambda site: site.pipeline, destination=topic.flags())
        costs = {"run --kafka": agent, "archiver": archive_topic(site, topic, logs.records)}
    return [{"Command": name, **cost.row_cells(logs.records)} for name, cost in costs.items()]


def _publish(node: Node) -> None:
    node.once()
    shutil.rmtree(node.state)


def writers(bench: Bench) -> Table:
    """Objects that an archiver writes from 4 partitions as the fleet grows. Each writer is one run of a real agent."""
    table, records = [], 10
    with scratch() as folder, run_broker(folder) as brokers:
        for count in sorted({bench.scaled(count) for count in (10, 100, 1000)}):
            with new_site() as site:
                topic, nodes = Topic(brokers, PARTITIONS), [Node(site, f"node-{number}") for number in range(count)]
                for node in nodes:
                    node.destination = topic.flags()
                    node.container().delegate(records)
                with ThreadPoolExecutor(16) as pool:
                    list(pool.map(_publish, nodes))
                cost = archive_topic(site, topic, count * records)
                site.read("verify")
                objects = {name.title(): f"{len(site.store.under(name + '/')):,}" for name in ("tables", "manifests")}
                table.append({"Writers": f"{count:,}", "Rows": f"{count * records:,}", **objects, **cost.cells()})
    return table
