"""The three kinds of archive, as their owner sees them: directly, and not through auditsink."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path

from botocore.exceptions import ClientError

from rig import gcs_server
from rig.gcs_server import ApiError, BucketState, Generation, Json
from rig.minio import Minio, client_env
from rig.net import Reply, Request, serve_http
from rig.process import Env
from rig.proxy import Proxy, proxy_to

PREFIX = "audit/prod/"
AGENT_ACTIONS = ["s3:PutObject", "s3:PutObjectRetention", "s3:GetBucketObjectLockConfiguration"]


@dataclass(frozen=True)
class Version:
    path: str
    id: str = ""
    is_current: bool = True


@dataclass(frozen=True)
class Lock:
    mode: str | None  # In the pipeline's words.
    until: datetime | None
    is_held: bool


class Store(ABC):
    url: str

    def env(self) -> Env:
        return {}

    @abstractmethod
    def versions(self) -> list[Version]:
        """Every version that has bytes."""

    @abstractmethod
    def read(self, version: Version) -> bytes: ...

    @abstractmethod
    def put(self, path: str, data: bytes) -> None:
        """An unconditional write, with no lock."""

    @abstractmethod
    def destroy(self, version: Version) -> bool:
        """Deletes a version for good. False if the store refuses."""

    def under(self, folder: str) -> list[Version]:
        return [version for version in self.versions() if version.path.startswith(folder)]

    def mirror(self, folder: Path) -> Path:
        """A local folder with the current version of each object, as a plain download gives."""
        current = {folder / version.path: version for version in self.versions() if version.is_current}
        for stale in {path for path in folder.rglob("*") if path.is_file()} - current.keys():
            stale.unlink()
        for path, version in current.items():
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(self.read(version))
        return folder

    def copy_from(self, other: "Store", is_copied: Callable[[str], object] = bool) -> None:
        versions = [version for version in other.versions() if is_copied(version.path)]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda version: self.put(version.path, other.read(version)), versions))


class Directory(Store):
    def __init__(self, root: Path) -> None:
        self.root, self.url = root, str(root)

    def versions(self) -> list[Version]:
        return [Version(str(path.relative_to(self.root))) for path in sorted(self.root.rglob("*")) if path.is_file()]

    def read(self, version: Version) -> bytes:
        return (self.root / version.path).read_bytes()

    def put(self, path: str, data: bytes) -> None:
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.unlink(missing_ok=True)
        file.write_bytes(data)

    def destroy(self, version: Version) -> bool:
        (self.root / version.path).unlink()
        return True

    def mirror(self, folder: Path) -> Path:
        return self.root


class Bucket(Store):
    """auditsink reaches it through `proxy`."""

    proxy: Proxy

    @abstractmethod
    def lock(self, version: Version) -> Lock: ...

    @abstractmethod
    def hide(self, path: str) -> None:
        """A delete that names no version, which a lock doesn't prevent."""

    @abstractmethod
    def add_expiry_rule(self) -> None:
        """A lifecycle rule that reaches the archive."""

    @abstractmethod
    @contextmanager
    def agent_rights(self) -> Iterator[None]:
        """Meanwhile, commands may put objects and retention and read the lock settings, and nothing else."""

    @abstractmethod
    def error(self, status: int) -> Reply:
        """A refusal in the provider's form."""

    @staticmethod
    def is_upload(request: Request, folder: str = "") -> bool:
        # S3 has the object's name in the path, and GCS in the first part of the body.
        name = f"{PREFIX}{folder}"
        return request.method in ("PUT", "POST") and (name in request.path or name.encode() in request.body[:300])


class S3Bucket(Bucket):
    def __init__(self, minio: Minio, proxy: Proxy, can_lock: bool) -> None:
        self.minio, self.s3, self.proxy = minio, minio.s3, proxy
        self.name = f"audit-{secrets.token_hex(6)}"
        self.url = f"s3://{self.name}/{PREFIX}"
        self.overrides: Env = {}
        self.s3.create_bucket(Bucket=self.name, ObjectLockEnabledForBucket=can_lock)

    def env(self) -> Env:
        return {**client_env(self.proxy.url), **self.overrides}

    def versions(self) -> list[Version]:
        pages = self.s3.get_paginator("list_object_versions").paginate(Bucket=self.name)
        found = [each for page in pages for each in page.get("Versions", [])]
        return [Version(each["Key"].removeprefix(PREFIX), each["VersionId"], each["IsLatest"]) for each in found]

    def delete_markers(self) -> list[str]:
        pages = self.s3.get_paginator("list_object_versions").paginate(Bucket=self.name)
        return [each["Key"].removeprefix(PREFIX) for page in pages for each in page.get("DeleteMarkers", [])]

    def read(self, version: Version) -> bytes:
        return self.s3.get_object(Bucket=self.name, Key=PREFIX + version.path, VersionId=version.id)["Body"].read()

    def headers(self, version: Version) -> dict[str, str]:
        key = PREFIX + version.path
        reply = self.s3.head_object(Bucket=self.name, Key=key, VersionId=version.id, ChecksumMode="ENABLED")
        return reply["ResponseMetadata"]["HTTPHeaders"]

    def lock(self, version: Version) -> Lock:
        headers = self.headers(version)
        mode, until, hold = (headers.get(f"x-amz-object-lock-{n}") for n in ("mode", "retain-until-date", "legal-hold"))
        return Lock(mode and mode.lower(), datetime.fromisoformat(until) if until else None, hold == "ON")

    def put(self, path: str, data: bytes) -> None:
        self.s3.put_object(Bucket=self.name, Key=PREFIX + path, Body=data)

    def hide(self, path: str) -> None:
        self.s3.delete_object(Bucket=self.name, Key=PREFIX + path)

    def destroy(self, version: Version) -> bool:
        with suppress(ClientError):
            self.s3.delete_object(Bucket=self.name, Key=PREFIX + version.path, VersionId=version.id)
            return True
        return False

    def break_lock(self, version: Version) -> None:
        """Deletes a version that has a governance lock."""
        key = PREFIX + version.path
        self.s3.delete_object(Bucket=self.name, Key=key, VersionId=version.id, BypassGovernanceRetention=True)

    def add_expiry_rule(self) -> None:
        self.s3.put_bucket_lifecycle_configuration(
            Bucket=self.name,
            LifecycleConfiguration={
                "Rules": [{"ID": "tidy", "Status": "Enabled", "Filter": {"Prefix": PREFIX}, "Expiration": {"Days": 30}}]
            },
        )

    @contextmanager
    def agent_rights(self) -> Iterator[None]:
        keys = self.minio.credentials(self.name, AGENT_ACTIONS)
        self.overrides = {
            "AWS_ACCESS_KEY_ID": keys["AccessKeyId"],
            "AWS_SECRET_ACCESS_KEY": keys["SecretAccessKey"],
            "AWS_SESSION_TOKEN": keys["SessionToken"],
        }
        yield
        self.overrides = {}

    def error(self, status: int) -> Reply:
        codes = {400: "ExpiredToken", 403: "AccessDenied", 409: "ConditionalRequestConflict", 503: "SlowDown"}
        body = f"<Error><Code>{codes[status]}</Code><Message>from the proxy</Message></Error>"
        return Reply(status, body.encode(), {"content-type": "application/xml"})


class GcsBucket(Bucket):
    NAME = "audit"

    def __init__(self, state: BucketState, proxy: Proxy) -> None:
        self.state, self.proxy, self.url = state, proxy, f"gs://{self.NAME}/{PREFIX}"

    def env(self) -> Env:
        return {"STORAGE_EMULATOR_HOST": self.proxy.url}

    def _generation(self, path: str, number: str | None = None) -> Generation:
        generation = self.state.find(PREFIX + path, number)
        assert generation, f"{path} is not in the bucket"
        return generation

    def versions(self) -> list[Version]:
        found = self.state.generations()
        return [Version(each.name.removeprefix(PREFIX), str(each.number), not each.noncurrent_since) for each in found]

    def read(self, version: Version) -> bytes:
        return self._generation(version.path, version.id).data

    def lock(self, version: Version) -> Lock:
        generation = self._generation(version.path, version.id)
        modes = {"Locked": "compliance", "Unlocked": "governance"}
        mode = modes[generation.retention["mode"]] if generation.retention else None
        return Lock(mode, self.state.retained_until(generation), generation.is_held)

    def put(self, path: str, data: bytes) -> None:
        self.state.insert(PREFIX + path, data)

    def hide(self, path: str) -> None:
        self.state.retire(self._generation(path))

    def destroy(self, version: Version) -> bool:
        with suppress(ApiError):
            self.state.delete(self._generation(version.path, version.id))
            return True
        return False

    def add_expiry_rule(self) -> None:
        self.state.settings["lifecycle"] = {"rule": [{"action": {"type": "Delete"}, "condition": {"age": 30}}]}

    @contextmanager
    def agent_rights(self) -> Iterator[None]:
        self.state.rights = frozenset({"buckets.get", "objects.create", "objects.setRetention"})
        yield
        self.state.rights = gcs_server.EVERY_RIGHT

    def error(self, status: int) -> Reply:
        reasons = {403: "forbidden", 409: "conflict", 429: "rateLimitExceeded", 503: "backendError"}
        return gcs_server.error_reply(status, reasons[status], "from the proxy")


@contextmanager
def s3_bucket(minio: Minio, can_lock: bool = True) -> Iterator[S3Bucket]:
    with proxy_to(minio.port) as proxy:
        yield S3Bucket(minio, proxy, can_lock)


@contextmanager
def gcs_bucket(can_lock: bool = True) -> Iterator[GcsBucket]:
    settings: Json = {"objectRetention": {"mode": "Enabled"}, "versioning": {"enabled": True}} if can_lock else {}
    state = BucketState(settings)
    with serve_http(partial(gcs_server.answer, GcsBucket.NAME, state)) as port, proxy_to(port) as proxy:
        yield GcsBucket(state, proxy)
