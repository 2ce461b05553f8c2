"""One installation: a pipeline, keys, nodes and an archive."""

import json
import os
import subprocess
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import duckdb

from rig import REPOSITORY, binary
from rig.minio import client_env
from rig.net import dead_endpoint
from rig.process import Daemon, Env, shifted_clock
from rig.stores import Directory, Store
from rig.traffic import BRIDGE, CONTENT, DELEGATIONS, Container, Traffic

Row = dict[str, Any]
Done = subprocess.CompletedProcess[str]
GAPS, REJECTIONS = "auditsink_gaps", "auditsink_rejections"
BRIDGE_SOURCE = {
    "pods": {"namespace": BRIDGE.namespace, "container": BRIDGE.container},
    "admit": ["fgentic.delegation.v1", "fgentic.delegation_ledger.v1"],
}


def no_store() -> Env:
    """Both clouds' endpoints, pointed at a port where nothing answers."""
    return {**client_env(dead_endpoint()), "STORAGE_EMULATOR_HOST": dead_endpoint()}


def duck(sql: str, *parameters: object) -> list[Row]:
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        database.execute("set TimeZone = 'UTC'")
        found = database.execute(f"select to_json(found) from ({sql}) found", parameters).fetchall()
    return [json.loads(row) for (row,) in found]


class Site(ExitStack):
    """Leaving it kills whatever it started."""

    def __init__(self, root: Path, store: Store | None = None) -> None:
        super().__init__()
        self.root, self.store = root, store or Directory(root / "archive")
        self.traffic = Traffic(1)
        self.wrapper: list[object] = []  # Goes before each agent's command.
        self.logs = root / "logs"
        self.logs.mkdir(parents=True, exist_ok=True)
        self.writer_key, self.maintainer_key = (root / role / "signing.key" for role in ("writer", "maintainer"))
        for key in (self.writer_key, self.maintainer_key):
            if not key.exists():
                self.run("keygen", key.parent, "--role", key.parent.name)
        self.pipeline = self.approve()

    def env(self, extra: Env | None = None) -> Env:
        """Nothing is inherited, so no real credential or endpoint can reach a command."""
        own = {"PATH": os.environ["PATH"], "HOME": str(self.root), "NO_COLOR": "1"}
        return {**own, **no_store(), **self.store.env(), **(extra or {})}

    def approve(
        self,
        name: str = "pipeline",
        sources: Sequence[object] = (BRIDGE_SOURCE,),
        schemas: Path = REPOSITORY / "schemas",
        **archive: object,
    ) -> Path:
        pipeline = self.root / f"{name}.yaml"
        pipeline.write_text(json.dumps({"schemas": str(schemas), "sources": sources, "archive": archive}))
        self.run("schema", "approve", pipeline)
        return pipeline

    def run(
        self,
        *arguments: object,
        status: int | None = 0,
        env: Env | None = None,
        wrapper: Sequence[object] = (),
        seconds: float = 150,
    ) -> Done:
        command = [str(word) for word in (*wrapper, binary(), *arguments)]
        done = subprocess.run(
            command, env=self.env(env), stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=seconds
        )
        with (self.logs / "commands.log").open("a") as log:
            print("$", *command, f"\n{done.stdout[:100_000]}{done.stderr}", file=log)
        assert status in (None, done.returncode), (
            f"`{arguments[0]}` exited {done.returncode}, not {status}:\n{done.stdout[-2000:]}{done.stderr[-2000:]}"
        )
        return done

    def start(self, *arguments: object, env: Env | None = None) -> Daemon:
        log = self.logs / f"{arguments[0]}-{len(list(self.logs.iterdir()))}.log"
        return self.enter_context(Daemon([*self.wrapper, binary(), *arguments], self.env(env), log))

    def reader_flags(self) -> list[object]:
        keys = (f"--key={key.with_suffix('.pub')}" for key in (self.writer_key, self.maintainer_key))
        return ["--archive", self.store.url, *keys]

    def maintainer_flags(self) -> list[object]:
        return [*self.reader_flags(), "--signing-key", self.maintainer_key]

    def read(self, *arguments: object, status: int | None = 0, env: Env | None = None) -> Done:
        return self.run(*arguments, *self.reader_flags(), status=status, env=env)

    def maintain(self, *arguments: object, status: int | None = 0, env: Env | None = None) -> Done:
        return self.run(*arguments, *self.maintainer_flags(), status=status, env=env)

    def archiver_flags(self, name: str = "archiver") -> list[object]:
        state = self.root / "nodes" / name / "state"
        return [self.pipeline, *self.reader_flags(), "--signing-key", self.writer_key, "--state", state]

    def query(self, sql: str) -> list[Row]:
        return list(json.loads(self.read("query", sql, "--format", "json").stdout))

    def queried_events(self) -> list[str]:
        return sorted(row["matrix_event_id"] for row in self.query(f"select matrix_event_id from {DELEGATIONS}"))

    def download(self) -> Path:
        return self.store.mirror(self.root / "download")

    def rows(self, table: str = DELEGATIONS, columns: str = "*") -> list[Row]:
        """What DuckDB finds under a plain glob, knowing nothing of manifests."""
        root, pattern = self.download(), f"tables/{table}/*/*.parquet"
        if not any(root.glob(pattern)):
            return []
        return duck(f"select {columns} from read_parquet(?, union_by_name = true)", f"{root}/{pattern}")

    def events(self) -> Counter[str]:
        return Counter(row["matrix_event_id"] for row in self.rows(columns="matrix_event_id"))

    def wait_for(self, events: Sequence[str], writer: Daemon, seconds: float = 60) -> None:
        writer.until("the records to be archived", lambda: self.events().keys() >= set(events), seconds)

    def gaps(self) -> list[str]:
        return sorted(row["reason"] for row in self.rows(GAPS))

    def rejections(self) -> int:
        return sum(row["count"] for row in self.rows(REJECTIONS))

    def assert_once(self, events: Sequence[str]) -> None:
        printed, stored = Counter(events), self.events()
        missing, surplus = (printed - stored).total(), (stored - printed).total()
        assert not missing + surplus, f"{len(events)} records were printed: {missing} missing, {surplus} too many"

    def assert_complete(self, events: Sequence[str]) -> None:
        """Each record is there once, no gap is claimed, and the archive verifies."""
        self.assert_once(events)
        assert self.gaps() == []
        self.read("verify")

    def assert_no_content(self) -> None:
        for file in (*self.logs.iterdir(), *self.root.glob("nodes/*/state/*")):
            assert not file.is_file() or CONTENT.encode() not in file.read_bytes(), f"content reached {file}"


class Node:
    """A node's pod logs, and its agent."""

    def __init__(self, site: Site, name: str = "node-a") -> None:
        self.site, self.name, self.pipeline = site, name, site.pipeline
        self.pod_logs, self.state = (site.root / "nodes" / name / folder for folder in ("pods", "state"))
        self.pod_logs.mkdir(parents=True, exist_ok=True)
        self.destination: list[object] | None = None  # In place of the site's archive.

    def container(self) -> Container:
        return Container(self.pod_logs, self.site.traffic)

    def flags(self) -> list[object]:
        own = ["--node", self.name, "--pod-logs", self.pod_logs, "--state", self.state]
        return [*own, "--signing-key", self.site.writer_key, *(self.destination or ["--archive", self.site.store.url])]

    def once(self, *flags: object, status: int | None = 0, env: Env | None = None, seconds: float = 150) -> Done:
        arguments = ["run", self.pipeline, "--once", *self.flags(), *flags]
        return self.site.run(*arguments, status=status, env=env, wrapper=self.site.wrapper, seconds=seconds)

    def start(self, *flags: object, env: Env | None = None, flush: str = "200ms") -> Daemon:
        agent = self.site.start("run", self.pipeline, "--flush-interval", flush, *self.flags(), *flags, env=env)
        agent.until_it_says("following logs")
        return agent

    def doctor(self, status: int | None = 0) -> str:
        return self.site.run("doctor", self.pipeline, *self.flags(), status=status).stdout


def write_days(
    site: Site, days_ago: Sequence[int], nodes: int = 2, records: int = 20, compacts: bool = False
) -> list[str]:
    """Fills the archive as agents would have on those days, and returns the event IDs.

    A bucket refuses requests that are dated in the past, so the agents write to a directory, which is then copied.
    """
    past = site.store if isinstance(site.store, Directory) else Directory(site.root / "past")
    events = []
    for number in range(nodes):
        node = Node(site, f"node-{number}")
        node.destination, container = ["--archive", past.url], node.container()
        for days in days_ago:
            site.traffic.go_to(datetime.now(UTC) - timedelta(days, minutes=1))
            events += container.delegate(records)
            container.print(*map(site.traffic.ledger_step, events[-records::2]))
            node.once(env=shifted_clock(-timedelta(days)))
    for days in days_ago if compacts else ():  # Each day once it has closed, and so before it expires.
        flags = [past.url if flag == site.store.url else flag for flag in site.maintainer_flags()]
        site.run("compact", *flags, env=shifted_clock(-timedelta(days - 2)))
    if past is not site.store:
        site.store.copy_from(past)
    return events
