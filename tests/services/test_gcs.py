"""What only Cloud Storage has."""

from datetime import timedelta

import pytest

from rig.site import Node, Site, write_days
from rig.stores import GcsBucket

pytestmark = pytest.mark.on("gcs-unlockable")


def set_policy(bucket: GcsBucket, days: int, is_locked: bool) -> None:
    seconds = int(timedelta(days).total_seconds())
    bucket.state.settings["retentionPolicy"] = {"retentionPeriod": str(seconds), "isLocked": is_locked}


@pytest.mark.parametrize(("mode", "is_locked"), [("compliance", True), ("governance", False)])
def test_a_long_enough_bucket_policy_serves_as_the_lock(
    site: Site, node: Node, bucket: GcsBucket, mode: str, is_locked: bool
) -> None:
    site.approve(lock=mode)
    set_policy(bucket, 90, is_locked)
    events = node.container().delegate(10)
    node.once()
    assert not any(map(bucket.destroy, bucket.versions()))
    site.assert_complete(events)


def test_maintainers_can_write_under_a_bucket_policy(site: Site, bucket: GcsBucket) -> None:
    set_policy(bucket, 90, is_locked=True)
    events = write_days(site, [3], nodes=1)
    site.maintain("compact")
    site.maintain("hold", "place", "case", "--from=4d", "--to=2d", "--reason=a claim")
    assert all(bucket.lock(version).is_held for version in bucket.under("tables/"))
    site.assert_complete(events)


@pytest.mark.parametrize(("days", "is_locked"), [(89, True), (90, False)])
def test_a_short_or_removable_bucket_policy_is_refused(
    node: Node, bucket: GcsBucket, days: int, is_locked: bool
) -> None:
    set_policy(bucket, days, is_locked)
    node.container().delegate(10)
    assert "retention policy" in node.once(status=2).stderr
    assert bucket.versions() == []


def test_doctor_names_soft_delete(node: Node, bucket: GcsBucket) -> None:
    set_policy(bucket, 90, is_locked=True)
    bucket.state.settings["softDeletePolicy"] = {"retentionDurationSeconds": "604800"}
    with bucket.agent_rights():
        assert "--clear-soft-delete" in node.doctor(status=1)
