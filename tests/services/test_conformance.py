"""What every back end must do alike."""

import itertools
import json
import threading
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from rig.net import Request
from rig.process import eventually, shifted_clock
from rig.proxy import Fault, Loss
from rig.site import Node, Site, write_days
from rig.stores import Bucket, Directory, Store
from rig.traffic import DELEGATIONS

everywhere = pytest.mark.on("directory", "s3", "gcs")
in_buckets = pytest.mark.on("s3", "gcs")
without_locks = pytest.mark.on("s3-unlockable", "gcs-unlockable")
RETENTION = timedelta(days=90)


def assert_rows_locked_until(bucket: Bucket, expected: datetime, give_or_take: timedelta) -> None:
    ends = [bucket.lock(version).until for version in bucket.under("tables/")]
    assert ends
    assert all(end and abs(end - expected) < give_or_take for end in ends), f"{ends} are not near {expected}"


def assert_one_version_each(store: Store) -> None:
    assert [path for path, count in Counter(each.path for each in store.versions()).items() if count > 1] == []


@everywhere
def test_records_are_stored_once_across_runs_and_a_download_verifies(site: Site, node: Node) -> None:
    container, events = node.container(), []
    for _ in range(3):
        events += container.delegate(100)
        node.once()
        container.rotate()
    site.assert_complete(events)
    assert site.queried_events() == sorted(events)
    assert_one_version_each(site.store)
    site.store = Directory(site.download())
    site.read("verify")


@everywhere
def test_coverage_counts_a_clean_run_and_names_a_silence(site: Site, node: Node) -> None:
    container = node.container()
    container.delegate(37)
    node.once()
    report = json.loads(site.read("coverage", "--format", "json").stdout)
    assert node.name in json.dumps(report)
    later = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    assert container.folder.name in site.read("coverage", "--to", later, status=1).stdout


@everywhere
def test_compaction_keeps_every_row_and_can_be_repeated(site: Site) -> None:
    events = write_days(site, [5, 4, 3])
    site.maintain("compact")
    rollups = site.store.under("rollups/")
    assert rollups
    site.maintain("compact")
    assert site.store.under("rollups/") == rollups
    site.assert_complete(events)
    assert site.queried_events() == sorted(events)

    late = Node(site, "late")
    site.traffic.go_to(datetime.now(UTC) - timedelta(days=4))
    events += late.container().delegate(10)
    late.once()
    assert site.queried_events() == sorted(events)
    site.read("verify")


@everywhere
def test_two_compactions_at_once_leave_a_sound_archive(site: Site) -> None:
    events = write_days(site, [5, 4, 3], nodes=1)
    for rival in [site.start("compact", *site.maintainer_flags()) for _ in range(2)]:
        assert rival.process.wait(120) == 0, rival.output()
    site.assert_complete(events)
    assert site.queried_events() == sorted(events)


@in_buckets
@pytest.mark.parametrize("uploads", [1, 3, 5])
def test_a_killed_compaction_harms_nothing_and_is_finished_by_the_next(
    site: Site, bucket: Bucket, uploads: int
) -> None:
    """A day takes five uploads: the plan, the index, two rollups and the commit."""
    events, count, struck = write_days(site, [3], nodes=1), itertools.count(1), threading.Event()

    def strike(request: Request) -> Fault:
        if struck.is_set():
            return Loss.REQUEST
        if bucket.is_upload(request) and next(count) == uploads:
            struck.set()
            return Loss.REPLY
        return None

    with bucket.proxy.faults(strike):
        compaction = site.start("compact", *site.maintainer_flags())
        eventually("the upload", struck.is_set)
        compaction.kill()
    for _ in range(2):
        site.read("verify")
        assert site.queried_events() == sorted(events)
        site.maintain("compact")
    assert len(bucket.under("rollups/")) == 3


@in_buckets
def test_listings_go_past_a_thousand_keys(site: Site, node: Node) -> None:
    container, events = node.container(), []
    for days in range(1050, 0, -1):  # Each day's rows get an object and a folder of their own.
        site.traffic.go_to(datetime.now(UTC) - timedelta(days))
        events += container.delegate(1)
    node.once("--upload-rate", 10_000)
    assert len(site.store.under("tables/")) == 1050
    site.read("verify")
    assert site.queried_events() == sorted(events)
    last = f"tables/{DELEGATIONS}/sink_day=9999-01-01/stray.parquet"
    site.store.put(last, b"stray")
    assert last in site.read("verify", status=1).stdout


@everywhere
def test_a_stray_object_fails_verify_until_acknowledged_and_stays_listed(site: Site, node: Node) -> None:
    events = node.container().delegate(10)
    node.once()
    original = site.store.under("tables/")[0]
    stray = original.path.replace(".parquet", "-copy.parquet")
    site.store.put(stray, site.store.read(original))
    assert stray in site.read("verify", status=1).stdout
    assert site.queried_events() == sorted(events)
    site.maintain("acknowledge", stray, "--reason", "a mistaken copy")
    assert stray in site.read("verify").stdout


@everywhere
def test_the_probes_of_doctor_do_not_fail_verify(site: Site, node: Node) -> None:
    events = node.container().delegate(10)
    node.once()
    assert node.doctor(status=None)
    site.assert_complete(events)


@in_buckets
def test_doctor_passes_least_rights_and_names_a_lifecycle_rule(node: Node, bucket: Bucket) -> None:
    node.container().delegate(1)
    with bucket.agent_rights():
        node.doctor()
    assert "can also list, read, delete" in node.doctor()
    bucket.add_expiry_rule()
    assert "lifecycle rule" in node.doctor(status=1)


@in_buckets
@pytest.mark.parametrize("mode", ["compliance", "governance"])
def test_every_object_is_locked_for_its_retention(site: Site, node: Node, bucket: Bucket, mode: str) -> None:
    site.approve(lock=mode)
    node.container().delegate(10)
    began = datetime.now(UTC)
    node.once()
    assert_rows_locked_until(bucket, began + RETENTION, timedelta(minutes=3))
    for version in bucket.versions():
        lock = bucket.lock(version)
        assert lock.mode == mode
        assert lock.until
        assert RETENTION - timedelta(seconds=5) < lock.until - began < RETENTION + timedelta(days=3)
        assert not bucket.destroy(version)


@without_locks
def test_a_bucket_without_locks_is_refused_until_that_is_approved(site: Site, node: Node, bucket: Bucket) -> None:
    events = node.container().delegate(10)
    assert "Object Lock" in node.once(status=2).stderr
    assert bucket.versions() == []
    assert "Object Lock" in node.doctor(status=1)
    site.approve(lock="none")
    node.once()
    site.assert_complete(events)


@in_buckets
def test_an_agent_needs_no_right_to_read_list_or_delete(site: Site, node: Node, bucket: Bucket) -> None:
    events = node.container().delegate(10)
    # Each upload is repeated, so the agent must also learn without reading that an object is already there.
    replies = itertools.cycle([Loss.REPLY, None])
    with bucket.agent_rights():
        with bucket.proxy.faults(lambda request: next(replies) if bucket.is_upload(request) else None):
            node.once()
        site.read("verify", status=2)
    site.assert_complete(events)


@in_buckets
@pytest.mark.parametrize("outage", ["unreachable", "denied"])
def test_an_outage_only_delays_uploads(site: Site, node: Node, bucket: Bucket, outage: str) -> None:
    container, fault = node.container(), Loss.REQUEST if outage == "unreachable" else bucket.error(403)
    agent = node.start()
    events = container.delegate(50)
    site.wait_for(events, agent)
    with bucket.proxy.faults(lambda _: fault):
        events += container.delegate(50)
        agent.until_it_says("upload failed")
        container.rotate()
        events += container.delegate(50)
    site.wait_for(events, agent)
    agent.stop()
    site.assert_complete(events)


@in_buckets
def test_once_exits_2_if_the_store_stays_down_and_the_spool_outlasts_the_logs(
    site: Site, node: Node, bucket: Bucket
) -> None:
    container = node.container()
    events = container.delegate(50)
    with bucket.proxy.faults(lambda _: Loss.REQUEST):
        node.once(status=2)
    container.rotate().unlink()
    node.once()
    site.assert_once(events)
    site.read("verify")


@in_buckets
@pytest.mark.parametrize("trouble", ["lost reply", "409", "503"])
def test_an_upload_that_fails_at_first_is_stored_once(site: Site, node: Node, bucket: Bucket, trouble: str) -> None:
    fault = Loss.REPLY if trouble == "lost reply" else bucket.error(int(trouble))
    attempts: Counter[tuple[str, bytes]] = Counter()

    def first_attempts_fail(request: Request) -> Fault:
        if not bucket.is_upload(request):
            return None
        key = (request.path, request.body[:100])  # On GCS, the body starts with the object's digest.
        attempts[key] += 1
        return fault if attempts[key] <= 2 else None

    events = node.container().delegate(50)
    with bucket.proxy.faults(first_attempts_fail):
        node.once()
    assert len(attempts) == len(bucket.versions())
    assert_one_version_each(bucket)
    site.assert_complete(events)


@in_buckets
@pytest.mark.parametrize("folder", ["manifests/", "tables/"])
@pytest.mark.parametrize("loss", Loss)
def test_a_kill_in_mid_upload_repeats_nothing(site: Site, node: Node, bucket: Bucket, folder: str, loss: Loss) -> None:
    container, struck = node.container(), threading.Event()

    def strike(request: Request) -> Fault:
        if not bucket.is_upload(request, folder):
            return None
        struck.set()
        return loss

    events = container.delegate(50)
    with bucket.proxy.faults(strike):
        agent = node.start()
        agent.until("an upload", struck.is_set)
        agent.kill()
    events += container.delegate(50)
    node.once()
    assert_one_version_each(bucket)
    site.assert_complete(events)


@in_buckets
def test_readers_ride_out_a_busy_store(site: Site, node: Node, bucket: Bucket) -> None:
    events = node.container().delegate(50)
    node.once()
    attempts: Counter[tuple[str, str | None]] = Counter()

    def every_other_attempt_fails(request: Request) -> Fault:
        key = (request.method + request.target, request.headers.get("range"))
        attempts[key] += 1
        return bucket.error(503) if attempts[key] % 2 else None

    with bucket.proxy.faults(every_other_attempt_fails):
        site.read("verify")
        assert site.queried_events() == sorted(events)


@in_buckets
def test_an_unreadable_store_is_not_taken_for_tampering(site: Site, node: Node, bucket: Bucket) -> None:
    node.container().delegate(10)
    node.once()
    with bucket.proxy.faults(lambda request: bucket.error(503) if request.path.endswith(".parquet") else None):
        site.read("verify", status=2)
        site.read("query", f"select max(room_id) from {DELEGATIONS}", status=2)


@in_buckets
@pytest.mark.parametrize("folder", ["manifests/", "policies/", "tables/"])
@pytest.mark.parametrize("cover", ["delete", "overwrite"])
def test_a_covered_object_is_reported_and_still_read(
    site: Site, node: Node, bucket: Bucket, folder: str, cover: str
) -> None:
    events = node.container().delegate(20)
    node.once()
    target = bucket.under(folder)[0]
    if cover == "delete":
        bucket.hide(target.path)
    else:
        bucket.put(target.path, bucket.read(target)[::-1])  # The same size, so only the digest tells them apart.
    assert target.path in site.read("verify", status=1).stdout
    assert site.queried_events() == sorted(events)


@in_buckets
@pytest.mark.parametrize("minutes", [-10, 10])
def test_locks_follow_the_date_that_the_store_gives(site: Site, node: Node, bucket: Bucket, minutes: int) -> None:
    bucket.proxy.date_shift = timedelta(minutes=minutes)
    events = node.container().delegate(10)
    node.once()
    assert_rows_locked_until(bucket, datetime.now(UTC) + bucket.proxy.date_shift + RETENTION, timedelta(minutes=3))
    site.assert_complete(events)


@in_buckets
def test_a_node_clock_ten_years_ahead_does_not_lengthen_a_lock(site: Site, node: Node, bucket: Bucket) -> None:
    events = node.container().delegate(10)
    # S3 refuses a signature with such a date, and then the records wait until the clock is set right.
    assert node.once(status=None, env=shifted_clock(timedelta(days=3650))).returncode in (0, 2)
    node.once()
    latest = datetime.now(UTC) + RETENTION + timedelta(days=3)
    assert all((end := bucket.lock(version).until) and end < latest for version in bucket.versions())
    assert_rows_locked_until(bucket, datetime.now(UTC) + RETENTION, timedelta(minutes=5))
    site.assert_complete(events)
