"""The part of Cloud Storage's JSON API that an archive needs, kept in memory.

It follows the API's discovery document (storage v1) and the guides to Object Retention Lock, Bucket Lock and object
holds. Google's storage-testbench is not on PyPI, and enforces neither retention nor holds.
"""

import base64
import itertools
import json
import re
import threading
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import unquote

import google_crc32c

from rig.net import Reply, Request

Json = dict[str, Any]
PAGE_SIZE = 1000
EVERY_RIGHT = frozenset(
    {"buckets.get", "objects.create", "objects.setRetention"}
    | {"objects.get", "objects.list", "objects.update", "objects.delete"}
)
ROUTE = re.compile(r"(?P<upload>/upload)?/storage/v1/b/(?P<bucket>[^/]+)(?P<objects>/o)?(?:/(?P<name>[^/]+))?")


def json_reply(body: Json, status: int = 200) -> Reply:
    return Reply(status, json.dumps(body).encode(), {"content-type": "application/json; charset=UTF-8"})


def error_reply(status: int, reason: str, message: str) -> Reply:
    errors = [{"domain": "global", "reason": reason, "message": message}]
    return json_reply({"error": {"code": status, "message": message, "errors": errors}}, status)


class ApiError(Exception):
    def __init__(self, status: int, reason: str, message: str) -> None:
        super().__init__(message)
        self.reply = error_reply(status, reason, message)


@dataclass
class Generation:
    name: str
    number: int
    data: bytes
    retention: Json | None
    created: datetime = field(default_factory=lambda: datetime.now(UTC))
    noncurrent_since: datetime | None = None
    is_held: bool = False

    def crc32c(self) -> str:
        return base64.b64encode(google_crc32c.value(self.data).to_bytes(4)).decode()

    def resource(self) -> Json:
        resource = {
            "kind": "storage#object",
            "name": self.name,
            "generation": str(self.number),
            "size": str(len(self.data)),
            "crc32c": self.crc32c(),
            "timeCreated": self.created.isoformat(),
            "timeDeleted": self.noncurrent_since and self.noncurrent_since.isoformat(),
            "retention": self.retention,
            "temporaryHold": self.is_held,
        }
        return {key: value for key, value in resource.items() if value}


class BucketState:
    def __init__(self, settings: Json) -> None:
        self.settings = settings
        self.rights = EVERY_RIGHT  # Those of whoever sends a request: an emulator is sent no credentials.
        self.lock = threading.RLock()
        self._generations: dict[str, list[Generation]] = {}
        self._numbers = itertools.count(1_700_000_000_000_000)

    def generations(self) -> list[Generation]:
        with self.lock:
            return [each for name in sorted(self._generations) for each in self._generations[name]]

    def find(self, name: str, number: str | None = None) -> Generation | None:
        for each in self._generations.get(name, []):
            if str(each.number) == number or (number is None and each.noncurrent_since is None):
                return each
        return None

    def retained_until(self, generation: Generation) -> datetime | None:
        ends = [datetime.fromisoformat(generation.retention["retainUntilTime"])] if generation.retention else []
        if policy := self.settings.get("retentionPolicy"):
            ends.append(generation.created + timedelta(seconds=int(policy["retentionPeriod"])))
        return max(ends, default=None)

    def insert(self, name: str, data: bytes, retention: Json | None = None) -> Generation:
        with self.lock:
            if live := self.find(name):
                self.retire(live)
            generation = Generation(name, next(self._numbers), data, retention)
            self._generations.setdefault(name, []).append(generation)
            return generation

    def retire(self, live: Generation) -> None:
        """With versioning on, even a retained version can be made noncurrent."""
        if self.settings.get("versioning", {}).get("enabled") and not live.is_held:
            live.noncurrent_since = datetime.now(UTC)
        else:
            self.delete(live)

    def delete(self, generation: Generation) -> None:
        if generation.is_held:
            raise ApiError(403, "forbidden", f"{generation.name} is under a temporary hold")
        if (end := self.retained_until(generation)) and end > datetime.now(UTC):
            raise ApiError(403, "retentionPolicyNotMet", f"{generation.name} is retained until {end}")
        with self.lock:
            self._generations[generation.name].remove(generation)

    def require(self, right: str) -> None:
        if right not in self.rights:
            raise ApiError(403, "forbidden", f"the caller does not have storage.{right} access")


def _multipart(request: Request) -> tuple[Json, bytes]:
    kind = re.fullmatch(r'multipart/related; *boundary="?([^"]{1,70})"?', request.headers.get("content-type", ""))
    parts = (b"\r\n" + request.body).split(b"\r\n--" + kind[1].encode()) if kind else []
    if request.query.get("uploadType") != "multipart" or len(parts) != 4 or not parts[3].startswith(b"--"):
        raise ApiError(400, "invalid", "an upload must have two parts: metadata, then media")
    metadata, media = (part.partition(b"\r\n\r\n")[2] for part in parts[1:3])
    return json.loads(metadata), media


def _insert(bucket: BucketState, request: Request) -> Reply:
    bucket.require("objects.create")
    metadata, media = _multipart(request)
    if retention := metadata.get("retention"):
        bucket.require("objects.setRetention")
        if bucket.settings.get("objectRetention") != {"mode": "Enabled"}:
            raise ApiError(400, "invalid", "object retention is not enabled for this bucket")
        is_ahead = datetime.fromisoformat(retention["retainUntilTime"]) > datetime.now(UTC)
        if retention["mode"] not in ("Locked", "Unlocked") or not is_ahead:
            raise ApiError(400, "invalid", "retention needs a mode, and a time in the future")
    if metadata.get("crc32c") not in (None, Generation("", 0, media, None).crc32c()):
        raise ApiError(400, "invalid", "the CRC32C does not match the data")
    live = bucket.find(metadata["name"])
    if request.query.get("ifGenerationMatch") not in (None, str(live.number if live else 0)):
        raise ApiError(412, "conditionNotMet", "a precondition did not hold")
    if live:
        bucket.require("objects.delete")
    return json_reply(bucket.insert(metadata["name"], media, retention).resource())


def _list(bucket: BucketState, query: dict[str, str]) -> Reply:
    bucket.require("objects.list")
    prefix, delimiter = query.get("prefix", ""), query.get("delimiter")
    after = bytes.fromhex(query.get("pageToken", "")).decode()
    entries: dict[str, Generation | None] = {}  # None stands for a prefix. Both kinds count towards a page.
    for each in bucket.generations():
        if each.name.startswith(prefix) and (query.get("versions") == "true" or each.noncurrent_since is None):
            if delimiter and (end := each.name.find(delimiter, len(prefix))) >= 0:
                entries[each.name[: end + len(delimiter)]] = None
            else:
                entries[f"{each.name}\0{each.number}"] = each
    left = sorted(key for key in entries if key > after)
    keys = left[: min(PAGE_SIZE, int(query.get("maxResults", PAGE_SIZE)))]
    page = {
        "kind": "storage#objects",
        "items": [entry.resource() for key in keys if (entry := entries[key])],
        "prefixes": [key for key in keys if entries[key] is None],
        "nextPageToken": keys[-1].encode().hex() if len(keys) < len(left) else None,
    }
    return json_reply({key: value for key, value in page.items() if value})


def _media(data: bytes, wanted: str | None) -> Reply:
    if not (span := re.fullmatch(r"bytes=(\d+)-(\d*)", wanted or "")):
        return Reply(200, data)
    first, last = int(span[1]), min(int(span[2] or len(data)), len(data) - 1)
    if first > last:
        raise ApiError(416, "requestedRangeNotSatisfiable", "the range is past the end")
    return Reply(206, data[first : last + 1], {"content-range": f"bytes {first}-{last}/{len(data)}"})


def _object(bucket: BucketState, name: str, request: Request) -> Reply:
    bucket.require({"GET": "objects.get", "PATCH": "objects.update", "DELETE": "objects.delete"}[request.method])
    number = request.query.get("generation")
    if number is not None and not number.isdigit():
        raise ApiError(400, "invalidParameter", "a generation is a 64-bit integer")
    if not (generation := bucket.find(name, number)):
        raise ApiError(404, "notFound", f"no such object: {name}")
    if request.method == "DELETE":
        (bucket.delete if number else bucket.retire)(generation)
        return Reply(204)
    if request.method == "PATCH":
        generation.is_held = json.loads(request.body)["temporaryHold"]
    if request.query.get("alt") == "media":
        return _media(generation.data, request.headers.get("range"))
    return json_reply(generation.resource())


def answer(name: str, bucket: BucketState, request: Request) -> Reply:
    """Serves one bucket."""
    route = ROUTE.fullmatch(request.path)
    if not route or route["bucket"] != name:
        return error_reply(404, "notFound", "no such bucket")
    try:
        with bucket.lock:
            match request.method, route["upload"], route["objects"], route["name"]:
                case "GET", None, None, None:
                    bucket.require("buckets.get")
                    return json_reply({"kind": "storage#bucket", "name": name, **bucket.settings})
                case "GET", None, "/o", None:
                    return _list(bucket, request.query)
                case "POST", "/upload", "/o", None:
                    return _insert(bucket, request)
                case "GET" | "PATCH" | "DELETE", None, "/o", str(key):
                    return _object(bucket, unquote(key), request)
                case _:
                    return error_reply(405, "methodNotAllowed", "the test server does not have this method")
    except ApiError as error:
        return error.reply
