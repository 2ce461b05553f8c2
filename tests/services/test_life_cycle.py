"""Write, hold, expire, release and expire, against locks that the store enforces.

Retention is in whole days. So the agent seals its rows with its clock set back and the store out of reach, and uploads
them once both are right again. By then they have expired, and get the shortest lock, of 10 s.
"""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pytest

from rig.process import eventually, shifted_clock
from rig.site import Node, Site, no_store, write_days
from rig.stores import Bucket, S3Bucket, Version
from rig.traffic import DELEGATIONS, LEDGER, Container


@dataclass
class Day:
    moment: datetime
    events: list[str]

    def objects(self, site: Site) -> list[Version]:
        return site.store.under(f"tables/{DELEGATIONS}/sink_day={self.moment:%F}/")


def seal_in_the_past(node: Node, container: Container, age: timedelta) -> Day:
    node.site.traffic.go_to(moment := datetime.now(UTC) - age)
    day = Day(moment, container.delegate(20))
    node.start(env={**shifted_clock(-age), **no_store()}, flush="1h").stop()
    return day


def wait_for_locks(bucket: Bucket, versions: list[Version]) -> None:
    end = max(bucket.lock(version).until or datetime.now(UTC) for version in versions)
    eventually("the locks to end", lambda: datetime.now(UTC) > end + timedelta(seconds=1), seconds=30)


def write_compacted_days(site: Site, *days_ago: int) -> list[str]:
    site.approve(retention_days=10)
    events = write_days(site, days_ago, nodes=1, compacts=True)
    assert len(site.store.under("rollups/")) == 3 * len(days_ago), "each day has an index and two rollups"
    return events


def place_hold(site: Site, name: str, start: object, end: object) -> None:
    window = ["--from", start, "--to", end]
    site.maintain("hold", "place", name, *window, "--table", DELEGATIONS, "--reason", "a claim")


@pytest.mark.on("s3", "gcs")
def test_write_hold_expire_release_expire(site: Site, node: Node, bucket: Bucket) -> None:
    site.approve(retention_days=1)
    container = node.container()
    unheld, held = (seal_in_the_past(node, container, timedelta(hours=hours)) for hours in (50, 26))
    site.traffic.go_to(datetime.now(UTC) - timedelta(minutes=1))
    fresh = container.delegate(20)
    uploaded = datetime.now(UTC)
    node.once()
    lock = bucket.lock(held.objects(site)[0])
    assert lock.mode == "compliance"
    assert lock.until
    assert lock.until > uploaded, "an expired object is locked too, briefly"
    site.assert_complete(unheld.events + held.events + fresh)

    for name in ("first-case", "second-case"):
        place_hold(site, name, held.moment.date(), held.moment.date())
    assert "first-case" in site.read("hold", "list").stdout
    assert all(bucket.lock(version).is_held for version in held.objects(site))
    assert not any(bucket.lock(version).is_held for version in unheld.objects(site))
    site.read("verify")

    wait_for_locks(bucket, unheld.objects(site) + held.objects(site))
    covered = unheld.objects(site)[0].path
    before = bucket.versions()
    site.maintain("expire")
    assert bucket.versions() == before, "a plan changes nothing"
    site.maintain("expire", "--delete")
    assert bucket.under(covered) == []
    assert not bucket.destroy(held.objects(site)[0]), "the store itself enforces the hold"
    site.assert_complete(held.events + fresh)
    assert site.queried_events() == sorted(held.events + fresh)

    site.maintain("hold", "release", "first-case")
    site.maintain("expire", "--delete")
    assert all(bucket.lock(version).is_held for version in held.objects(site))
    site.assert_complete(held.events + fresh)

    site.maintain("hold", "release", "second-case")
    site.read("verify")
    site.maintain("expire", "--delete")
    assert held.objects(site) == []
    assert not isinstance(bucket, S3Bucket) or bucket.delete_markers() == []
    site.assert_complete(fresh)
    answer = site.read("query", f"select count(*) from {DELEGATIONS}")
    assert "expired" in answer.stderr

    before = bucket.versions()
    site.maintain("expire", "--delete")
    assert bucket.versions() == before, "a rerun changes nothing"
    fresh += container.delegate(20)
    node.once()
    site.assert_complete(fresh)


@pytest.mark.on("s3")
def test_an_early_deletion_fails_verify_and_expire_does_not_excuse_it(site: Site, node: Node, bucket: S3Bucket) -> None:
    site.approve(lock="governance")  # So that the bucket's owner can break the lock.
    node.container().delegate(20)
    node.once()
    site.read("verify")
    victim = bucket.under("tables/")[0]
    bucket.break_lock(victim)
    assert victim.path in site.read("verify", status=1).stdout
    site.maintain("expire", "--delete", status=None)
    assert victim.path in site.read("verify", status=1).stdout


@pytest.mark.on("s3", "gcs")
def test_a_maintainer_clock_that_runs_ahead_expires_nothing(site: Site, node: Node) -> None:
    site.approve(lock="none")  # No lock stands in the way: only the store's clock does.
    events = node.container().delegate(20)
    node.once()
    site.maintain("expire", "--delete", status=None, env=shifted_clock(timedelta(days=200)))
    site.assert_complete(events)


@pytest.mark.on("directory", "s3", "gcs")
def test_rollups_and_old_manifests_expire_with_their_rows(site: Site) -> None:
    events = write_compacted_days(site, 30, 29, 3)
    old_days = [f"{datetime.now(UTC) - timedelta(days_ago):%F}" for days_ago in (30, 29)]
    assert "past its retention" in site.read("verify", status=1).stdout
    site.maintain("expire", "--delete")
    assert [each.path for each in site.store.versions() if any(day in each.path for day in old_days)] == []
    site.assert_complete(events[-20:])
    assert site.queried_events() == sorted(events[-20:])


@pytest.mark.on("s3", "gcs")
def test_expire_finishes_after_the_store_failed_halfway(site: Site, bucket: Bucket) -> None:
    site.approve(retention_days=10)
    events = write_days(site, [30, 29, 3], nodes=1)
    allowed = iter(range(2))
    with bucket.proxy.faults(
        lambda request: bucket.error(403) if request.method == "DELETE" and next(allowed, None) is None else None
    ):
        assert site.maintain("expire", "--delete", status=None).returncode != 0
    assert "missing" not in site.read("verify", status=None).stdout
    site.maintain("expire", "--delete")
    site.assert_complete(events[-20:])


@pytest.mark.on("directory", "s3", "gcs")
def test_a_hold_keeps_one_table_of_a_compacted_day_until_its_release(site: Site) -> None:
    events = write_compacted_days(site, 30, 29, 3)
    place_hold(site, "case", "29d 6h", "28d 18h")
    site.maintain("expire", "--delete")
    site.assert_complete(events[20:])
    assert site.queried_events() == sorted(events[20:])
    assert site.query(f"select count(*) as steps from {LEDGER}") == [{"steps": 10}]
    site.maintain("hold", "release", "case")
    site.maintain("expire", "--delete")
    site.assert_complete(events[40:])
    assert site.queried_events() == sorted(events[40:])
    assert "expired" in site.read("coverage", "--from=40d", status=None).stdout


def test_expire_skips_a_changed_object_and_a_hold_can_still_be_placed(site: Site) -> None:
    site.approve(retention_days=10)
    write_days(site, [30, 29, 3], nodes=1)
    changed, sound, fresh = site.store.under(f"tables/{DELEGATIONS}/")
    site.store.put(changed.path, site.store.read(changed)[::-1])
    assert changed.path in site.maintain("expire", "--delete", status=1).stdout
    assert site.store.under(f"tables/{DELEGATIONS}/") == [changed, fresh], f"only {sound.path} may go"
    assert changed.path in site.read("verify", status=1).stdout
    site.store.put("manifests/maintainer/000000000001.json", b"in the next record's place")
    place_hold(site, "case", "5d", "1d")
    assert "case" in site.read("hold", "list", status=1).stdout


def test_an_archive_that_has_wholly_expired_verifies_and_its_writer_goes_on(site: Site) -> None:
    write_compacted_days(site, 30, 29)
    site.maintain("expire", "--delete")
    assert site.store.under("tables/") + site.store.under("policies/") == []
    site.read("verify")
    node = Node(site, "node-0")
    site.traffic.go_to(datetime.now(UTC) - timedelta(minutes=1))
    events = node.container().delegate(10)
    node.once()
    site.assert_complete(events)
    assert site.queried_events() == sorted(events)
