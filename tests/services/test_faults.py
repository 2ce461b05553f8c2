"""Real faults on the real binary. Each must end in recovery or a clear message, and any loss must be a gap.

Every agent here runs under a cap on its memory, and every wait has a deadline.
"""

import errno
import gzip
import os
import shutil
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

import pytest

from rig.namespace import Namespace, new_namespace
from rig.net import free_address, metric
from rig.process import SettableClock, shifted_clock
from rig.proxy import Loss
from rig.site import Node, Site
from rig.stores import Bucket
from rig.traffic import DELEGATIONS, Container, cri

MIB = 1 << 20
# The promised 96 MiB, and room for thread stacks, which this limit counts whether they are used or not.
MEMORY_CAP = 128 * MIB


@pytest.fixture(autouse=True)
def capped(site: Site) -> None:
    site.wrapper = ["prlimit", f"--data={MEMORY_CAP}", "--core=0"]


@pytest.fixture
def namespace(site: Site, capped: None) -> Iterator[Namespace]:
    with new_namespace() as namespace:
        site.wrapper = [*namespace.wrapper, *site.wrapper]
        yield namespace


def fill(file: Path) -> None:
    with file.open("wb", buffering=0) as ballast, pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):  # noqa: PT012
        while True:
            ballast.write(bytes(MIB))


def gzip_rotated(container: Container) -> Path:
    rotated = container.rotate()
    packed = Path(f"{rotated}.gz")
    packed.write_bytes(gzip.compress(rotated.read_bytes()))
    rotated.unlink()
    return packed


def test_a_full_state_disk_is_named_and_loses_nothing(site: Site, node: Node, namespace: Namespace) -> None:
    namespace.mount_tmpfs(node.state, "64m")
    container, ballast = node.container(), namespace.view(node.state / "ballast")
    events = container.delegate(100)
    agent = node.start()
    site.wait_for(events, agent)
    fill(ballast)
    events += container.delegate(20_000)  # More than the spool's file has free pages for.
    assert agent.process.wait(60) == 2
    assert os.strerror(errno.ENOSPC) in agent.output()
    ballast.unlink()
    node.once()
    site.assert_complete(events)


def test_a_first_start_on_a_full_disk_leaves_no_damage(site: Site, node: Node, namespace: Namespace) -> None:
    namespace.mount_tmpfs(node.state, "16m")
    events, ballast = node.container().delegate(100), namespace.view(node.state / "ballast")
    fill(ballast)
    assert os.strerror(errno.ENOSPC) in node.once(status=2).stderr
    ballast.unlink()
    node.once()
    site.assert_complete(events)


def test_a_read_only_state_disk_is_named_and_is_not_damage(site: Site, node: Node, namespace: Namespace) -> None:
    namespace.mount_tmpfs(node.state, "64m")
    container = node.container()
    events = container.delegate(100)
    node.once()
    events += container.delegate(100)
    namespace.remount(node.state, "ro")
    message = node.once(status=2).stderr
    assert os.strerror(errno.EROFS) in message
    assert str(node.state) in message
    namespace.remount(node.state, "rw")
    node.once()
    site.assert_complete(events)


def test_a_full_archive_disk_only_delays_uploads(site: Site, node: Node, namespace: Namespace) -> None:
    archive = Path(site.store.url)
    namespace.mount_tmpfs(archive, "8m")
    fill(namespace.view(archive / "ballast"))
    events, agent = node.container().delegate(100), node.start()
    agent.until_it_says(os.strerror(errno.ENOSPC))
    namespace.view(archive / "ballast").unlink()
    agent.stop()
    node.once()
    shutil.copytree(namespace.view(archive), archive, dirs_exist_ok=True)
    site.assert_complete(events)


@pytest.mark.on("s3")
def test_a_full_spool_pauses_reading_and_drops_nothing(site: Site, node: Node, bucket: Bucket) -> None:
    container, address, events = node.container(), free_address(), []
    with bucket.proxy.faults(lambda _: Loss.REQUEST):
        agent = node.start("--spool-size=1MiB", "--flush-size=256KiB", "--listen", address)
        events += container.delegate(20_000)
        agent.until("reading to pause", lambda: metric(address, "paused") == 1)
        for _ in range(3):  # The kubelet goes on rotating, and deletes files that have not been read.
            rotated = container.rotate()
            events += container.delegate(500)
            agent.until("the new file to be opened", lambda: str(container.log) in agent.open_files())
            rotated.unlink()
        assert metric(address, "spool_bytes") < 8 * MIB
    site.wait_for(events, agent, seconds=120)
    agent.stop()
    site.assert_complete(events)


@pytest.mark.on("s3")
def test_a_backlog_of_deleted_logs_is_abandoned_with_a_gap(site: Site, node: Node, bucket: Bucket) -> None:
    container, address = node.container(), free_address()
    with bucket.proxy.faults(lambda _: Loss.REQUEST):
        agent = node.start("--spool-size=64KiB", "--flush-size=32KiB", "--max-deleted=1MiB", "--listen", address)
        printed = container.delegate(15_000)
        agent.until("reading to pause", lambda: metric(address, "paused") == 1)
        container.rotate().unlink()
        later = container.delegate(100)
        agent.until("the deleted log to be let go", lambda: not any("(deleted)" in f for f in agent.open_files()))
    site.wait_for(later, agent)
    agent.stop()
    stored = site.events()
    assert set(stored.values()) == {1}
    assert stored.keys() < {*printed, *later}
    assert "abandoned" in site.gaps()
    site.read("verify")


@pytest.mark.parametrize("days", [-400, 400])
def test_a_clock_jump_and_its_correction_lose_nothing(site: Site, node: Node, days: int) -> None:
    clock, container, events = SettableClock(site.root / "clock"), node.container(), []
    agent = node.start(env=clock.env)
    for shift in (0, days, 0):
        clock.shift(timedelta(shift))
        events += container.delegate(50)
        site.wait_for(events, agent)
    agent.stop()
    site.assert_once(events)
    assert site.gaps() == []
    assert site.queried_events() == sorted(events)
    # A directory has no clock of its own, so rows that were sealed 400 days ago by the node's are overdue.
    verdict = site.read("verify", status=None)
    assert verdict.returncode == 0 or (days < 0 and "past its retention" in verdict.stdout)


@pytest.mark.parametrize(("limit", "value"), [("max_inotify_watches", 4), ("max_inotify_instances", 0)])
def test_polling_takes_over_from_inotify(site: Site, node: Node, namespace: Namespace, limit: str, value: int) -> None:
    namespace.limit(limit, value)
    containers = [node.container() for _ in range(5)]
    agent = node.start()
    agent.until_it_says("fs.inotify")
    containers += [node.container() for _ in range(5)]
    events: list[str] = []
    for _ in range(2):
        events += [event for container in containers for event in container.delegate(10)]
        site.wait_for(events, agent, seconds=20)  # Sooner than the periodic survey.
        for container in containers:
            container.rotate()
    agent.stop()
    site.assert_complete(events)


def test_running_out_of_descriptors_is_named_and_loses_nothing(site: Site, node: Node) -> None:
    events = [event for _ in range(100) for event in node.container().delegate(2)]
    site.wrapper.append("--nofile=64")
    # Each container's log stays open, so 100 of them can't fit.
    assert os.strerror(errno.EMFILE) in node.once(status=2).stderr
    site.wrapper.pop()
    node.once()
    site.assert_complete(events)


def test_a_running_agent_recovers_when_descriptors_come_free(site: Site, node: Node) -> None:
    agent = node.start()
    with agent.descriptors_limited_to(len(agent.open_files()) + 10):
        events = [event for _ in range(40) for event in node.container().delegate(2)]
        agent.until_it_says(os.strerror(errno.EMFILE))
    site.wait_for(events, agent)
    agent.stop()
    site.assert_complete(events)


def test_1200_containers_fit_under_the_usual_soft_limit(site: Site, node: Node) -> None:
    site.wrapper.append("--nofile=1024:")
    containers = [node.container() for _ in range(1200)]
    events = [event for container in containers for event in container.delegate(2)]
    agent = node.start()
    events += [event for container in containers for event in container.delegate(1)]
    site.wait_for(events, agent, seconds=120)
    agent.stop()
    site.assert_complete(events)


@pytest.mark.huge
def test_offsets_go_past_4_gib(site: Site, node: Node) -> None:
    container = node.container()
    events = container.delegate(10)
    noise = cri(site.traffic.now(), site.traffic.words(2000)) * 4096
    while container.log.stat().st_size < 4200 * MIB:
        container.append(noise)
    for _ in range(2):  # The second run resumes beyond 4 GiB.
        events += container.delegate(10)
        node.once(seconds=900)
    container.log.unlink()
    site.assert_complete(events)
    assert sum(row["sink_offset"] > 1 << 32 for row in site.rows()) == 20


@pytest.mark.parametrize("damage", ["truncated", "corrupt", "not gzip"])
def test_a_damaged_gzip_file_is_a_gap_and_later_files_are_read(site: Site, node: Node, damage: str) -> None:
    container = node.container()
    rotated, packed = container.delegate(2000), gzip_rotated(container)
    data = packed.read_bytes()
    half = len(data) // 2
    damaged = {"truncated": data[:half], "corrupt": data[:half] + bytes(64) + data[half:], "not gzip": data[half:]}
    packed.write_bytes(damaged[damage])
    later = container.delegate(50)
    for _ in range(2):
        node.once()
    stored = site.events()
    assert all(stored[event] == 1 for event in later)
    assert all(stored[event] <= 1 for event in rotated)
    assert damage == "not gzip" or stored[rotated[0]] == 1
    assert site.gaps() == ["unreadable"]
    site.read("verify")


@pytest.mark.parametrize("filler", [b"x", b"\0"])
def test_a_gzip_bomb_is_read_in_bounded_memory(site: Site, node: Node, filler: bytes) -> None:
    container = node.container()
    events, packed = container.delegate(10), gzip_rotated(container)
    start = f"{site.traffic.now()} stdout F ".encode() if filler == b"x" else b""
    with packed.open("ab") as file:  # One line that is longer than the cap on memory.
        file.writelines([gzip.compress(start), gzip.compress(filler * 16 * MIB) * 9, gzip.compress(b"\n")])
    events += container.delegate(10)
    node.once(seconds=600)  # A dev build inflates slowly.
    site.assert_once(events)
    assert (site.rejections(), site.gaps()) == ((1, []) if filler == b"x" else (0, ["nul_run"]))
    site.read("verify")


@pytest.mark.parametrize("oddity", ["FIFO", "symlink loop", "dangling symlink", "endless device", "folder"])
def test_something_that_is_no_log_holds_up_no_other(site: Site, node: Node, oddity: str) -> None:
    odd, sound = node.container(), node.container()
    odd.log.unlink()
    for path in (odd.log, sound.folder / "0.log.20200101-000000"):
        if oddity == "FIFO":
            os.mkfifo(path)
        elif oddity == "folder":
            path.mkdir()
        else:
            targets = {"symlink loop": path.name, "dangling symlink": "nowhere", "endless device": "/dev/zero"}
            path.symlink_to(targets[oddity])
    events = sound.delegate(10) + node.container().delegate(10)
    done = node.once(status=None, seconds=60)
    assert done.returncode == 0 or (done.returncode == 2 and "0.log" in done.stderr)
    site.assert_once(events)
    agent = node.start()
    events += sound.delegate(10)
    site.wait_for(events, agent)
    agent.stop()
    site.assert_once(events)
    site.read("verify")


def test_absurd_timestamps_cost_no_record_and_break_no_reader(site: Site, node: Node) -> None:
    container = node.container()
    events = container.delegate(1)
    for moment in [
        "0000-00-00T00:00:00Z",
        "0001-01-01T00:00:00Z",
        "1969-12-31T23:59:59.999999999Z",
        "1970-01-01T00:00:00Z",
        "2016-12-31T23:59:60Z",
        "2027-02-30T25:61:61Z",
        "2262-04-12T00:00:00Z",  # Past what 64 bits of nanoseconds hold.
        "9999-12-30T00:00:00Z",
        "9999-12-31T23:59:59.999999999-23:59",
        "+275760-09-13T00:00:00Z",
    ]:
        events.append(site.traffic.token("$"))
        container.append(cri(moment, site.traffic.delegation(events[-1])))
    events += container.delegate(1)
    node.once()
    stored = site.events()
    assert set(stored.values()) == {1}
    assert {events[0], events[-1]} <= stored.keys() <= set(events)
    assert len(stored) + site.rejections() == len(events)
    assert site.queried_events() == sorted(stored)
    assert site.query(f"select max(sink_time) as last from {DELEGATIONS}")
    site.read("verify")
    # A wild time makes no hole. Only a rejected line does.
    assert site.read("coverage", status=None).returncode == (1 if site.rejections() else 0)
    site.maintain("compact", env=shifted_clock(timedelta(days=3)))
    assert site.queried_events() == sorted(stored)
