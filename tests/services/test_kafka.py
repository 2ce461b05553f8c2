"""Fleet mode: agents publish to Kafka, and archivers write the archive."""

import json
import random
import threading
import time
from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from functools import partial

import pytest

from rig.fleet import Fleet, partitions_of
from rig.kafka import PARTITIONS, Link, new_topic
from rig.net import Request, free_address, metric
from rig.process import Daemon, shifted_clock
from rig.proxy import Fault, Loss
from rig.site import REJECTIONS, Site
from rig.stores import Bucket
from rig.traffic import CONTENT, DELEGATIONS

on_the_mock = pytest.mark.parametrize("fleet", ["mock"], indirect=True)


@pytest.fixture
def fleet(site: Site, request: pytest.FixtureRequest) -> Iterator[Fleet]:
    with new_topic(site.root, getattr(request, "param", "tansu")) as topic:
        yield Fleet(site, topic)
        site.close()


@pytest.mark.on("directory", "s3", "gcs")
def test_readers_see_each_row_with_its_own_node(site: Site, fleet: Fleet) -> None:
    by_node = {name: fleet.publish(name) for name in ("node-a", "node-b", "node-c")}
    fleet.archive()
    events = [event for each in by_node.values() for event in each]
    site.assert_complete(events)
    assert site.queried_events() == sorted(events)
    assert all(row["matrix_event_id"] in by_node[row["sink_node"]] for row in site.rows())
    coverage = site.read("coverage", "--format", "json", status=None).stdout
    assert all(name in coverage for name in by_node)
    assert not any(CONTENT.encode() in value for _, value in fleet.topic.messages())


def test_an_archiver_needs_no_state_and_stores_a_resent_batch_once(site: Site, fleet: Fleet) -> None:
    events = fleet.publish()
    sent = fleet.topic.messages()
    for name in ("first", "second"):
        for partition, value in sent:
            fleet.topic.send(partition, value)
        fleet.archive(name)
    site.assert_complete(events)
    assert site.rejections() == 0


def test_a_batch_copied_to_another_partition_is_not_stored_again(site: Site, fleet: Fleet) -> None:
    events = fleet.publish()
    for partition, value in fleet.topic.messages():
        fleet.topic.send((partition + 1) % PARTITIONS, value)
    fleet.archive()
    site.assert_complete(events)


def test_forged_messages_become_rejections_and_block_nothing(site: Site, fleet: Fleet) -> None:
    node = fleet.node()
    container = node.container()
    events = container.delegate(50)
    node.once()
    partition, genuine = max(fleet.topic.messages(), key=lambda message: len(message[1]))
    altered = bytearray(genuine)
    altered[len(altered) // 2] ^= 1
    forged = [b"", CONTENT.encode(), random.Random(1).randbytes(500), genuine[:-10], bytes(altered)]
    fleet.topic.send(partition, *forged)
    events += container.delegate(50)
    node.once()
    fleet.archive()
    site.assert_complete(events)
    assert site.rejections() == len(forged)
    assert CONTENT not in json.dumps(site.rows(REJECTIONS))


def test_a_batch_under_an_unknown_key_waits_for_that_key(site: Site, fleet: Fleet) -> None:
    stranger = Site(site.root / "stranger")
    events = Fleet(stranger, fleet.topic).publish()
    refusal = site.run(*fleet.archiver_arguments(), "--once", status=2)
    assert "unknown key" in refusal.stderr
    site.run(*fleet.archiver_arguments(), "--once", "--key", stranger.writer_key.with_suffix(".pub"))
    site.assert_complete(events)


def test_a_batch_that_never_arrives_is_a_gap(site: Site, fleet: Fleet) -> None:
    node = fleet.node()
    container, kept, delivered = node.container(), [], []
    for is_lost in (False, True, False):
        already, events = len(fleet.topic.messages()), container.delegate(20)
        node.once()
        if not is_lost:
            kept += events
            delivered += fleet.topic.messages()[already:]
    fleet.topic.remake(PARTITIONS, delivered)
    fleet.archive()
    site.assert_once(kept)
    assert site.gaps() == ["batches_lost"]
    site.read("verify")
    site.read("coverage", status=1)


def test_an_unknown_policy_pauses_the_archiver_until_it_is_approved(site: Site, fleet: Fleet) -> None:
    node, address = fleet.node(), free_address()
    container = node.container()
    early = container.delegate(20)
    node.once()
    node.pipeline = site.approve("upgraded", retention_days=120)
    late = container.delegate(20)
    node.once()
    archiver = fleet.start_archiver("archiver", "--listen", address)
    site.wait_for(early, archiver)
    archiver.until("the alert", lambda: metric(address, "archiver_paused") == 1)
    archiver.stop()
    site.assert_complete(early)
    assert site.rejections() == 0
    site.pipeline = node.pipeline
    fleet.archive()
    site.assert_complete(early + late)


def test_an_agent_keeps_its_partition_when_more_are_added(site: Site, fleet: Fleet) -> None:
    nodes = [fleet.node(f"node-{number}") for number in range(4)]
    containers, events = [node.container() for node in nodes], []
    for has_grown in (False, True):
        if has_grown:
            fleet.topic.grow(9)
            events += fleet.publish("newcomer")
        for node, container in zip(nodes, containers, strict=True):
            events += container.delegate(20)
            node.once()
        fleet.archive()
    site.assert_complete(events)


def test_a_healthy_fleet_logs_no_error_and_is_fully_covered(site: Site, fleet: Fleet) -> None:
    node = fleet.node()
    container, agent, archiver, events = node.container(), node.start(), fleet.start_archiver("archiver"), []
    for _ in range(3):
        events += container.delegate(20)
        site.wait_for(events, archiver)
    for daemon in (agent, archiver):
        daemon.stop()
        assert [entry["message"] for entry in daemon.entries() if entry["level"] == "ERROR"] == []
    fleet.archive()
    site.assert_complete(events)
    site.read("coverage")


def test_an_archiver_goes_on_after_compaction_and_expiry(site: Site, fleet: Fleet) -> None:
    """Only maintainers and readers live in the future: librdkafka's timed waits don't work on a shifted clock."""
    node, later = fleet.node(), shifted_clock(timedelta(days=20))
    container = node.container()
    for days in (10, 90):
        site.approve(retention_days=days)
        events = container.delegate(20)
        node.once()
        fleet.archive()
        assert site.events() == Counter(events)
        site.maintain("compact", env=later)
        site.maintain("expire", "--delete", env=later)
        site.read("verify", env=later)
    answer = site.read("query", f"select matrix_event_id from {DELEGATIONS}", "--format=json", env=later)
    assert sorted(row["matrix_event_id"] for row in json.loads(answer.stdout)) == sorted(events)
    assert site.gaps() == []


@pytest.mark.on("s3")
@pytest.mark.parametrize("loss", Loss)
def test_a_successor_finishes_an_open_claim_and_a_late_waker_repeats_nothing(
    site: Site, fleet: Fleet, bucket: Bucket, loss: Loss
) -> None:
    node, struck = fleet.node(), threading.Event()
    container = node.container()
    events = container.delegate(20)
    node.once()

    def strike(request: Request) -> Fault:
        if not bucket.is_upload(request, "tables/") or struck.is_set():
            return None
        stalled.pause()
        struck.set()
        return loss

    with bucket.proxy.faults(strike):
        stalled = fleet.start_archiver("stalled")
        stalled.until("an upload", struck.is_set)
    site.read("verify")
    for is_awake in (False, True):
        events += container.delegate(20)
        node.once()
        if is_awake:
            stalled.resume()
            site.wait_for(events, stalled)
            stalled.stop()
        fleet.archive()
        site.assert_complete(events)


@on_the_mock
def test_the_partitions_of_a_killed_archiver_move(site: Site, fleet: Fleet) -> None:
    node = fleet.node()
    container = node.container()
    events = container.delegate(20)
    node.once()
    node.start()
    doomed, heir = fleet.start_pair()
    site.wait_for(events, doomed)
    doomed.kill()
    events += container.delegate(20)
    # Sooner than librdkafka's own session timeout would allow. The `takeover` benchmark gives the time.
    site.wait_for(events, heir, seconds=40)
    heir.stop()
    site.assert_complete(events)


@pytest.mark.on("s3")
@pytest.mark.parametrize(("fleet", "is_one_group"), [("tansu", False), ("mock", True)], indirect=["fleet"])
def test_every_record_is_stored_once_through_kills_pauses_and_broker_loss(
    site: Site, fleet: Fleet, is_one_group: bool
) -> None:
    """In groups of their own, the two archivers race for every partition all the time."""

    def start_archiver(number: int) -> Daemon:
        name = f"archiver-{number}"
        return fleet.start_archiver(name, *([] if is_one_group else fleet.own_group(name)))

    link = fleet.link = site.enter_context(Link(fleet.topic))
    nodes = [fleet.node(f"node-{number}") for number in range(3)]
    containers, agents = [node.container() for node in nodes], [node.start(flush="500ms") for node in nodes]
    archivers = [start_archiver(number) for number in range(2)]
    events: list[str] = []

    def traffic(seconds: float) -> None:
        for _ in range(round(seconds * 5)):
            events.extend(event for container in containers for event in container.delegate(5))
            time.sleep(0.2)

    def catch_up(archiver: Daemon) -> None:
        traffic(1)
        site.wait_for(events, archiver, seconds=90)

    def holds_all(archiver: Daemon) -> bool:
        traffic(0.2)
        return len(partitions_of(archiver)) == PARTITIONS

    catch_up(archivers[0])
    for number, node in enumerate(nodes):
        agents[number].pause()
        traffic(1)
        agents[number].resume()
        traffic(0.4)
        agents[number].kill()
        traffic(0.4)
        agents[number] = node.start()

    for stalled, other in (archivers, archivers[::-1]):
        if is_one_group:
            fleet.wait_until_shared(stalled, other)
        traffic(1)
        stalled.pause()
        other.until("it to take every partition", partial(holds_all, other))
        catch_up(other)
        stalled.resume()
        traffic(3)

    for number in range(2):
        archivers[number].kill()
        archivers[number] = start_archiver(number)
        traffic(2)

    link.cut()
    traffic(3)
    agents[0].kill()
    agents[0] = nodes[0].start()
    traffic(1)
    link.mend()
    catch_up(archivers[0])

    for daemon in agents + archivers:
        daemon.stop()
    fleet.archive()
    site.assert_complete(events)
    assert site.rejections() == 0
    assert site.query(f"select count(*) as rows from {DELEGATIONS}") == [{"rows": len(events)}]
