"""Fleet mode, through a Kafka-protocol broker."""

import shutil
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from e2e.backlog import check_rows, logs_of, read_logs
from e2e.bench import Bench, Cost, Table, measure, new_site, schemas_only, scratch
from rig.fleet import Fleet
from rig.kafka import new_topic
from rig.site import BRIDGE_SOURCE, Node
from rig.traffic import DELEGATIONS


@contextmanager
def new_fleet(broker: str = "tansu") -> Iterator[Fleet]:
    with scratch() as folder, new_topic(folder, broker) as topic, new_site() as site:
        site.approve(schemas=schemas_only(site.root, *BRIDGE_SOURCE["admit"]))
        yield Fleet(site, topic)


def archive_topic(fleet: Fleet, rows: int) -> Cost:
    """From its start, into an empty archive."""
    shutil.rmtree(fleet.site.download(), ignore_errors=True)
    cost = measure(fleet.site, *fleet.archiver_arguments(), "--once")
    check_rows(fleet.site, DELEGATIONS, rows)
    return cost


def archiver(bench: Bench) -> Table:
    """An agent publishes dense logs, and one archiver stores them in a directory. The broker's cost is left out."""
    logs = logs_of(bench, "dense")
    with new_fleet() as fleet:
        agent = read_logs(fleet.site, logs, lambda site: site.pipeline, destination=fleet.topic.flags())
        costs = {"run --kafka": agent, "archiver": bench.repeat(archive_topic, fleet, logs.records)}
    return [{"Command": name, **cost.row_cells(logs.records)} for name, cost in costs.items()]


def writers(bench: Bench) -> Table:
    """Objects that an archiver writes as the fleet grows, from 4 partitions and every 5 s. Each writer is one run of a
    real agent, which by itself would upload one object and three manifests. The last columns store it all at once."""
    table, records = [], 10

    def publish(node: Node) -> None:
        node.once()
        shutil.rmtree(node.state)

    def objects(fleet: Fleet) -> str:
        return " + ".join(f"{len(fleet.site.store.under(folder)):,}" for folder in ("tables/", "manifests/"))

    for count in sorted({bench.scaled(count) for count in (10, 100, 1000)}):
        with new_fleet() as fleet, ThreadPoolExecutor(8) as pool:
            nodes = [fleet.node(f"node-{number}") for number in range(count)]
            events = [event for node in nodes for event in node.container().delegate(records)]
            live, began = fleet.start_archiver("live", flush="5s"), time.monotonic()
            list(pool.map(publish, nodes))
            fleet.site.wait_for(events, live)
            live.stop()
            row = {"Writers": f"{count:,}", "Seconds": f"{time.monotonic() - began:.0f}"}
            row["Objects + manifests"] = objects(fleet)
            fleet.site.assert_complete(events)
            cost = archive_topic(fleet, len(events))
            table.append(row | {"At once": objects(fleet), **cost.cells()})
    return table


def takeover(bench: Bench) -> Table:
    """From `kill -9` of an archiver until another has stored a record of its partition, on the mock cluster."""
    table = []
    for run in range(1, bench.runs + 1):
        with new_fleet("mock") as fleet:
            node = fleet.node()
            container = node.container()
            node.start()
            doomed, heir = fleet.start_pair()
            fleet.site.wait_for(container.delegate(1), doomed)
            doomed.kill()
            began = time.monotonic()
            fleet.site.wait_for(container.delegate(1), heir)
            table.append({"Run": str(run), "Seconds": f"{time.monotonic() - began:.1f}"})
    return table
