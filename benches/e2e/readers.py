"""The commands that read an archive."""

import hashlib
import json
import math
import os
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from e2e.backlog import logs_of, read_logs
from e2e.bench import (
    MIB,
    Bench,
    Cost,
    Facts,
    Table,
    bytes_under,
    files_under,
    measure,
    measure_duckdb,
    new_site,
    scratch,
)
from rig.minio import run_minio
from rig.process import shifted_clock
from rig.site import Node, Site
from rig.stores import Directory, s3_bucket
from rig.traffic import DELEGATIONS, LEDGER, Traffic

DAYS, RUNS_A_WRITER = 90, 100


def _write_history(root: Path, seed: int, delegations: int, writer: int) -> str:
    """One writer's agent runs, each with its clock set back. Returns an event ID from the middle."""
    site, events = Site(root), []
    site.traffic = Traffic(seed * 10_000 + writer)
    site.traffic.rooms, site.traffic.agents = Traffic(seed).rooms, Traffic(seed).agents
    node = Node(site, f"node-{writer}")
    node.pipeline, container = root / "history.yaml", node.container()
    first = datetime.now(UTC) - timedelta(days=DAYS + 2) + timedelta(minutes=writer)
    for run in range(RUNS_A_WRITER):
        moment = first + timedelta(days=DAYS) * run / RUNS_A_WRITER
        site.traffic.go_to(moment)
        batch = [site.traffic.token("$") for _ in range(delegations)]
        container.print(*map(site.traffic.delegation, batch), *map(site.traffic.ledger_step, batch[::4]))
        node.once(env=shifted_clock(moment + timedelta(minutes=1) - datetime.now(UTC)))
        events.append(batch[0])
        if run % 2:  # Files that were read to their end go, as on a node.
            for old in sorted(container.folder.glob("0.log.*")):
                old.unlink()
            container.rotate()
    shutil.rmtree(node.pod_logs.parent)
    return events[len(events) // 2]


def history(bench: Bench) -> tuple[Path, Facts]:
    """An archive of 90 days. At scale 10 it has 10 million rows, 100 writers and 20,000 objects."""
    writers = math.ceil(10 * bench.scale)
    delegations = bench.scaled(800_000) // (writers * RUNS_A_WRITER) or 1

    def generate(root: Path) -> Facts:
        Site(root).approve("history", retention_days=3650)  # So that a cached archive doesn't fall overdue.
        with ProcessPoolExecutor() as pool:
            events = list(pool.map(partial(_write_history, root, bench.seed, delegations), range(writers)))
        rows = writers * RUNS_A_WRITER * (delegations + math.ceil(delegations / 4))
        return {"event": events[0], "rows": rows, "writers": writers}

    return bench.cached(f"history-{writers}x{delegations}", generate)


@contextmanager
def copy_of_history(bench: Bench) -> Iterator[tuple[Site, Facts]]:
    root, facts = history(bench)
    with scratch() as folder:
        for part in ("archive", "writer", "maintainer"):
            shutil.copytree(root / part, folder / part, copy_function=os.link)
        with Site(folder) as site:
            yield site, facts


def read(site: Site, *arguments: object, status: int | None = 0) -> Cost:
    return measure(site, *arguments, *site.reader_flags(), status=status)


def compact(site: Site) -> Cost:
    return measure(site, "compact", *site.maintainer_flags())


def _raw_sha256_rate() -> float:
    """OpenSSL's, in bytes a second on one core."""
    data, began = bytes(64 * MIB), time.process_time()
    for _ in range(4):
        hashlib.sha256(data).digest()
    return 4 * len(data) / (time.process_time() - began)


def verify(bench: Bench) -> Table:
    """`verify` on a directory, beside the rate at which one core hashes memory."""
    raw = _raw_sha256_rate()

    def row(kind: str, site: Site) -> dict[str, str]:
        cost, count, size = bench.repeat(read, site, "verify"), len(site.store.versions()), bytes_under(site.download())
        return {
            "Objects": f"{count:,} {kind}",
            "MiB": f"{size / MIB:.0f}",
            **cost.cells(),
            "Objects a second": f"{count / cost.wall:,.0f}",
            "MiB per CPU s": f"{size / MIB / cost.cpu:,.0f}",
            f"Of raw SHA-256 ({raw / MIB:,.0f} MiB/s)": f"{size / cost.cpu / raw:.0%}",
        }

    with new_site() as large, copy_of_history(bench) as (small, _):
        for _ in range(6):  # Each is a new writer.
            read_logs(large, logs_of(bench, "dense"))
            shutil.rmtree(large.root / "nodes")
        return [row("large", large), row("small", small)]


def upkeep(bench: Bench) -> Table:
    """`compact`, `coverage` and `verify` on an archive of 90 days."""
    with copy_of_history(bench) as (site, facts):
        manifests = len(files_under(site.download() / "manifests"))
        # The agents ran only now and then, so coverage rightly exits 1.
        coverage = partial(read, site, "coverage", "--format", "json", status=1)
        costs = {
            "coverage, before compaction": bench.repeat(coverage),
            "compact": compact(site),
            "coverage": bench.repeat(coverage),
            "verify, with its proof of the rollups": read(site, "verify"),
        }
    return [
        {
            "Command": name,
            **cost.cells(),
            f"Of {manifests:,} manifests, a second": f"{manifests / cost.wall:,.0f}",
            f"Of {facts['rows']:,} rows, a second": f"{facts['rows'] / cost.wall:,.0f}",
        }
        for name, cost in costs.items()
    ]


def _questions(facts: Facts) -> dict[str, str]:
    return {
        "Look-up by event ID": (
            f"select sender_mxid, ghost, outcome, a2a_task_id from {DELEGATIONS} "
            f"where matrix_event_id = '{facts['event']}'"
        ),
        "Group-by over all days": (
            f"select ghost, outcome, count(*) as calls, sum(duration_ms) as took from {DELEGATIONS} "
            "group by ghost, outcome order by ghost, outcome"
        ),
        "Join of two tables": (
            f"select d.ghost, l.to_state, count(*) as steps from {DELEGATIONS} d join {LEDGER} l "
            "on d.matrix_event_id = l.matrix_event_id group by d.ghost, l.to_state order by d.ghost, l.to_state"
        ),
    }


def query(bench: Bench) -> Table:
    """`query` beside DuckDB reading `tables/` of the same archive, in wall-clock seconds. The answers must agree."""
    with copy_of_history(bench) as (site, facts):
        archive, questions, table = site.download(), _questions(facts), []
        globs = ", ".join(f"{t} as (from '{archive}/tables/{t}/*/*.parquet')" for t in (DELEGATIONS, LEDGER))
        peers = {name: bench.repeat(measure_duckdb, f"with {globs} {sql}") for name, sql in questions.items()}
        about = f"{facts['rows']:,} rows, {facts['writers']} writers, {len(files_under(archive / 'tables')):,} objects"
        for state in ("uncompacted", "compacted"):
            if state == "compacted":
                compact(site)
            for name, sql in questions.items():
                ask, peer = partial(read, site, "query", sql, "--format", "json"), peers[name]
                plain, verifying = bench.repeat(ask, "--no-verify"), bench.repeat(ask)
                for cost in (plain, verifying):
                    assert [tuple(row.values()) for row in json.loads(str(cost.output))] == peer.output, name
                table.append(
                    {
                        about: f"{name}, {state}",
                        "DuckDB": f"{peer.wall:.3f}",
                        "`--no-verify`": f"{plain.wall:.3f} ({peer.wall / plain.wall:.1f}x)",
                        "Verifying": f"{verifying.wall:.3f} ({peer.wall / verifying.wall:.1f}x)",
                        "Peak MiB": f"{max(plain.peak_mib, verifying.peak_mib):.0f}",
                    }
                )
        return table


def requests(bench: Bench) -> Table:
    """Requests that each query makes to MinIO, on the compacted archive."""
    with (
        copy_of_history(bench) as (site, facts),
        scratch() as folder,
        run_minio(folder) as minio,
        s3_bucket(minio) as bucket,
    ):
        compact(site)
        bucket.copy_from(Directory(site.download()))
        site.store, table = bucket, []
        for name, sql in _questions(facts).items():
            for flags in (["--no-verify"], []):
                bucket.proxy.requests.clear()
                read(site, "query", sql, *flags)
                sent = Counter("LIST" if "prefix" in each.query else each.method for each in bucket.proxy.requests)
                counts = {kind: f"{sent[kind]:,}" for kind in ("LIST", "GET", "HEAD")}
                table.append({"Query": name, "Verifying": "no" if flags else "yes", **counts})
        return table
