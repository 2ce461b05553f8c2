"""What only S3 has."""

import base64
import hashlib
import json
from datetime import UTC, datetime, timedelta

import pytest

from rig.minio import KMS_KEY
from rig.net import Request
from rig.process import eventually
from rig.proxy import Fault
from rig.site import Node, Site, write_days
from rig.stores import AGENT_ACTIONS, S3Bucket

pytestmark = pytest.mark.on("s3")


def test_each_put_is_conditional_and_has_one_precomputed_checksum(node: Node, bucket: S3Bucket) -> None:
    node.container().delegate(10)
    node.once()
    puts = [request.headers for request in bucket.proxy.requests if bucket.is_upload(request)]
    assert len(puts) == len(bucket.versions())
    for headers in puts:
        assert headers["if-none-match"] == "*"
        assert [name for name in headers if name.startswith("x-amz-checksum-")] == ["x-amz-checksum-sha256"]
        assert "x-amz-trailer" not in headers
        assert "aws-chunked" not in headers.get("content-encoding", "")
    for version in bucket.versions():
        digest = hashlib.sha256(bucket.read(version)).digest()
        assert bucket.headers(version)["x-amz-checksum-sha256"] == base64.b64encode(digest).decode()


def test_plain_http_must_be_allowed(node: Node, bucket: S3Bucket) -> None:
    assert "AWS_ALLOW_HTTP" in node.once(status=2, env={"AWS_ALLOW_HTTP": ""}).stderr
    assert bucket.proxy.requests == []


def test_a_wrong_secret_is_named_as_a_matter_of_credentials(node: Node) -> None:
    agent = node.start(env={"AWS_SECRET_ACCESS_KEY": "a-mistyped-secret"})
    agent.until_it_says("check the credentials")
    assert "a-mistyped-secret" not in agent.output()


def test_agents_and_maintainers_encrypt_with_the_named_kms_key(site: Site, node: Node, bucket: S3Bucket) -> None:
    events = write_days(site, [3], nodes=1) + node.container().delegate(10)
    copied, env = set(bucket.versions()), {"AWS_SSE_KMS_KEY_ID": KMS_KEY}
    node.once(env=env)
    site.maintain("compact", env=env)
    written = set(bucket.versions()) - copied
    assert {"manifests", "tables", "rollups"} <= {version.path.split("/")[0] for version in written}
    for headers in map(bucket.headers, written):
        assert headers["x-amz-server-side-encryption"] == "aws:kms"
        assert headers["x-amz-server-side-encryption-aws-kms-key-id"].endswith(KMS_KEY)
    site.assert_complete(events)
    assert site.queried_events() == sorted(events)


def test_expired_credentials_are_renewed_without_a_restart(site: Site, node: Node, bucket: S3Bucket) -> None:
    issued, config = site.root / "credentials.json", site.root / "aws-config"
    config.write_text(f"[default]\ncredential_process = cat {issued}\n")
    ends: dict[str, datetime] = {}

    def issue(lifetime: timedelta) -> datetime:
        keys, end = bucket.minio.credentials(bucket.name, AGENT_ACTIONS), datetime.now(UTC) + lifetime
        ends[keys["AccessKeyId"]] = end
        draft = issued.with_suffix(".new")
        draft.write_text(json.dumps(keys | {"Version": 1, "Expiration": f"{end:%Y-%m-%dT%H:%M:%SZ}"}))
        draft.replace(issued)
        return end

    def refuse_expired_keys(request: Request) -> Fault:
        # MinIO's own last at least 15 minutes.
        is_valid = any(key in request.headers["authorization"] for key in ends if ends[key] > datetime.now(UTC))
        return None if is_valid else bucket.error(400)

    container = node.container()
    events, first_end = container.delegate(10), issue(timedelta(seconds=25))
    with bucket.proxy.faults(refuse_expired_keys):
        agent = node.start(env={"AWS_CONFIG_FILE": str(config), "AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""})
        site.wait_for(events, agent)
        issue(timedelta(hours=1))
        eventually("the first keys to expire", lambda: datetime.now(UTC) > first_end)
        events += container.delegate(10)
        site.wait_for(events, agent)
        agent.stop()
    site.assert_complete(events)
