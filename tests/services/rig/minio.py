"""A real MinIO, with Object Lock, STS and a built-in KMS key."""

import base64
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from rig import tool
from rig.net import LOOPBACK, free_port
from rig.process import Daemon, Env

USER, PASSWORD, REGION = "archive-owner", "not-a-real-secret", "us-east-1"
KMS_KEY = "archive-key"


class Minio:
    def __init__(self, port: int) -> None:
        self.port = port
        self.url = f"http://{LOOPBACK}:{port}"
        self._session = boto3.Session(USER, PASSWORD, region_name=REGION)
        config = Config(retries={"total_max_attempts": 1}, max_pool_connections=16)
        self.s3 = self._session.client("s3", endpoint_url=self.url, config=config)

    def is_ready(self) -> bool:
        try:
            self.s3.list_buckets()
        except (BotoCoreError, ClientError):
            return False
        return True

    def credentials(self, bucket: str, actions: list[str]) -> dict[str, Any]:
        """Temporary keys that may do only these things, in the form that STS and `credential_process` share."""
        resources = [f"arn:aws:s3:::{bucket}", f"arn:aws:s3:::{bucket}/*"]
        policy = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": actions, "Resource": resources}]}
        sts = self._session.client("sts", endpoint_url=self.url)
        role = sts.assume_role(RoleArn="arn:minio:iam:::role/any", RoleSessionName="agent", Policy=json.dumps(policy))
        return dict(role["Credentials"])


def client_env(endpoint: str) -> Env:
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ALLOW_HTTP": "true",
        "AWS_REGION": REGION,
        "AWS_ACCESS_KEY_ID": USER,
        "AWS_SECRET_ACCESS_KEY": PASSWORD,
        "AWS_EC2_METADATA_DISABLED": "true",
    }


@contextmanager
def run_minio(folder: Path) -> Iterator[Minio]:
    minio = Minio(free_port())
    env = {
        "HOME": str(folder),
        "PATH": os.environ["PATH"],
        "MINIO_ROOT_USER": USER,
        "MINIO_ROOT_PASSWORD": PASSWORD,
        "MINIO_KMS_SECRET_KEY": f"{KMS_KEY}:{base64.b64encode(os.urandom(32)).decode()}",
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
    }
    command = [tool("programs/bin/minio"), "server", "--quiet", f"--address={LOOPBACK}:{minio.port}", folder / "data"]
    with Daemon(command, env, folder / "minio.log") as server:
        server.until("MinIO to answer", minio.is_ready)
        yield minio
