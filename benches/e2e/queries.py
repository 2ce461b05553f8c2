"""`query` on an archive of 90 days."""

import json
import re
from collections import Counter
from collections.abc import Callable
from functools import partial

from e2e.bench import Bench, Facts, Table, files_under, measure_duckdb, read, scratch
from e2e.history import compacted, uncompacted
from rig.minio import Minio, run_minio
from rig.site import Site
from rig.stores import s3_bucket
from rig.traffic import DELEGATIONS, LEDGER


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
    (before, facts), (after, _) = uncompacted(bench), compacted(bench)
    tables, questions, table = before.download() / "tables", _questions(facts), []
    globs = ", ".join(f"{name} as (from '{tables}/{name}/*/*.parquet')" for name in (DELEGATIONS, LEDGER))
    peers = {name: bench.repeat(measure_duckdb, f"with {globs} {sql}") for name, sql in questions.items()}
    about = f"{facts['rows']:,} rows, {facts['writers']} writers, {len(files_under(tables)):,} objects"
    for state, site in [("compacted", after), ("uncompacted", before)]:
        for name, sql in questions.items():
            ask, peer = partial(read, site, "query", sql, "--format=json"), peers[name]
            plain, verifying = bench.repeat(ask, "--no-verify"), bench.repeat(ask)
            assert peer.output, name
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


def _count_requests(minio: Minio, source: Site, facts: Facts, state: str, is_copied: Callable[[str], object]) -> Table:
    table = []
    with s3_bucket(minio) as bucket, Site(source.root, bucket) as site:
        bucket.copy_from(source.store, is_copied)
        for name, sql in _questions(facts).items():
            for flags in (["--no-verify"], []):
                bucket.proxy.requests.clear()
                assert json.loads(str(read(site, "query", sql, "--format=json", *flags).output)), name
                sent = Counter("LIST" if "prefix" in each.query else each.method for each in bucket.proxy.requests)
                counts = {kind: f"{sent[kind]:,}" for kind in ("LIST", "GET", "HEAD")}
                table.append({"Archive": state, "Query": name, "Verifying": "no" if flags else "yes", **counts})
    return table


def requests(bench: Bench) -> Table:
    """Requests that each query makes to MinIO. Uncompacted, they grow with the writers, so the bucket holds two."""
    (before, facts), (after, _) = uncompacted(bench), compacted(bench)
    # Uploading what rollups and indexes stand for takes minutes, and a query that wanted any of it would fail. One
    # writer's manifests keep each day's folder in the listings.
    stands_alone = re.compile(r"policies/|rollups/|manifests/maintainer/|manifests/[^/]+/node-0_").match
    of_two_writers = re.compile(r"^policies/|/node-[01]_").search
    with scratch() as folder, run_minio(folder) as minio:
        count = partial(_count_requests, minio)
        return [
            *count(after, facts, f"{facts['writers']} writers, compacted", stands_alone),
            *count(before, facts, f"{min(2, facts['writers'])} writers, uncompacted", of_two_writers),
        ]
