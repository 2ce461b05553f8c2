"""The agent on logs that are already there."""

import json
import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import product
from pathlib import Path

from e2e.bench import (
    MIB,
    Bench,
    Cost,
    Facts,
    Table,
    bytes_under,
    measure,
    measure_duckdb,
    median,
    new_site,
    schemas_only,
    scratch,
)
from e2e.formats import FORMATS
from e2e.shapes import MAIN, OTHERS, Logs, Shape, write_logs
from rig import REPOSITORY
from rig.minio import client_env, run_minio
from rig.site import BRIDGE_SOURCE, REJECTIONS, Node, Site
from rig.stores import s3_bucket
from rig.traffic import DELEGATIONS, Traffic

SHAPES = MAIN | OTHERS | FORMATS
SMALL, LARGE, FULL = 8 * MIB, 128 * MIB, 512 * MIB
IMPORTED_RECORDS = (75_000, 750_000)


def logs_of(bench: Bench, name: str, size: int | None = None) -> Logs:
    return write_logs(bench, name, SHAPES[name], bench.scaled(size or (FULL if name in MAIN else LARGE)))


def fgentic(site: Site) -> Path:
    """The shipped policy, approved afresh so that a benchmark can't fail on a stale lock file."""
    pipeline = site.root / "fgentic.yaml"
    pipeline.write_text(json.dumps({"extends": str(REPOSITORY / "pipelines/fgentic.yaml")}))
    site.run("schema", "approve", pipeline)
    return pipeline


def policy_for(shape: Shape, site: Site) -> Path:
    if shape.schema is None:
        return fgentic(site)
    folder = schemas_only(site.root)
    for schemas in (REPOSITORY / "schemas", REPOSITORY / "benches/schemas"):
        for file in schemas.glob(f"{shape.schema}.yaml"):
            shutil.copy(file, folder)
    return site.approve("one", [BRIDGE_SOURCE | {"admit": [shape.schema]}], folder)


def read_logs(
    site: Site,
    logs: Logs,
    policy: Callable[[Site], Path] = fgentic,
    wrapper: Sequence[object] = (),
    destination: list[object] | None = None,
) -> Cost:
    node = Node(site)
    node.pod_logs, node.destination = logs.root, destination
    logs.warm()
    return measure(site, "run", policy(site), "--once", *node.flags(), wrapper=wrapper)


def check_rows(site: Site, table: str, expected: int) -> None:
    """A figure counts only if every record was stored, with nothing withheld."""
    total = "sum(count)" if table == REJECTIONS else "count(*) filter (sink_withheld = [] and sink_unknown_fields = 0)"
    stored = sum(row["total"] for row in site.rows(table, f"{total} as total"))
    assert stored == expected, f"{table} has {stored} whole rows, not {expected}"


def to_directory(logs: Logs, policy: Callable[[Site], Path] = fgentic, wrapper: Sequence[object] = ()) -> Cost:
    with new_site() as site:
        cost = read_logs(site, logs, policy, wrapper)
        check_rows(site, logs.shape.table, logs.records)
        return cost


def with_duckdb(logs: Logs) -> Cost:
    with scratch() as folder:
        cost = measure_duckdb(logs.shape.duckdb_statement(logs.root, folder / "rows.parquet"))
    assert cost.output == [(logs.records,)], f"DuckDB stored {cost.output} rows, not {logs.records}"
    return cost


def _beside_duckdb(bench: Bench, names: Iterable[str], sizes: Iterable[int]) -> Table:
    table = []
    for name, size in product((name for name in names if name in (bench.only_shapes or SHAPES)), sizes):
        logs, our_runs, their_runs = logs_of(bench, name, size), [], []
        for _ in range(bench.runs):  # In turn, so that a change in the machine's load falls on both.
            our_runs.append(to_directory(logs, partial(policy_for, logs.shape)))
            if logs.shape.table != REJECTIONS:
                their_runs.append(with_duckdb(logs))
        ours, theirs = median(our_runs), median(their_runs) if their_runs else None
        table.append(
            {
                "Shape": name,
                "MiB": f"{logs.size / MIB:.0f}",
                "Records": f"{logs.records:,}",
                "CPU s": f"{ours.cpu:.3f}",
                "MiB per CPU s": f"{logs.size / MIB / ours.cpu:,.0f}",
                "Peak MiB": f"{ours.peak_mib:.0f}",
                "DuckDB CPU s": f"{theirs.cpu:.3f}" if theirs else "-",
                "DuckDB / auditsink": f"{theirs.cpu / ours.cpu:.1f}x" if theirs else "-",
            }
        )
    return table


def ingest(bench: Bench) -> Table:
    """Logs of 8 pods to Parquet, beside DuckDB. Every line is a record, or 1 in 10, or 1 in 1,000."""
    return _beside_duckdb(bench, MAIN, [FULL])


def shapes(bench: Bench) -> Table:
    """The same job on other kinds of log, small and large. DuckDB has no counterpart to a rejection."""
    return _beside_duckdb(bench, OTHERS, [SMALL, LARGE])


def formats(bench: Bench) -> Table:
    """Logs in each format that a schema can declare, beside a DuckDB query that extracts the same values."""
    return _beside_duckdb(bench, FORMATS, [SMALL, LARGE])


def size(bench: Bench) -> Table:
    """The whole archive's size, beside one zstd Parquet file that DuckDB writes from the same rows."""
    table = []
    for name in ("dense", "mixed", "short", "pgaudit", "gateway"):
        logs = logs_of(bench, name)
        with new_site() as site:
            read_logs(site, logs)
            archive, copy = site.download(), site.root / "copy.parquet"
            ours = bytes_under(archive)
            row = {"Shape": name, "Archive MiB": f"{ours / MIB:.2f}", "Bytes a row": f"{ours / logs.records:.1f}"}
            for label, columns in [("all columns", "*"), ("no provenance", "columns(lambda c: c not like 'sink_%')")]:
                rows = f"read_parquet('{archive}/tables/{logs.shape.table}/*/*.parquet', hive_partitioning = false)"
                measure_duckdb(f"copy (select {columns} from {rows}) to '{copy}' (format parquet, compression zstd)")
                row[f"Against DuckDB, {label}"] = f"{ours / copy.stat().st_size - 1:+.1%}"
            table.append(row)
    return table


def _many_pods(bench: Bench, name: str) -> Logs:
    return write_logs(bench, name, MAIN[name], bench.scaled(256 * MIB), pods=64)


def cores(bench: Bench) -> Table:
    """Wall-clock rate on a backlog from 64 pods, with one core and with two."""
    available, table = [str(core) for core in sorted(os.sched_getaffinity(0))], []
    assert len(available) > 1, "this needs two cores"
    for name in ("dense", "mixed"):
        logs = _many_pods(bench, name)
        pins = (["taskset", "--cpu-list", ",".join(available[:count])] for count in (1, 2))
        one, two = (logs.size / MIB / bench.repeat(to_directory, logs, fgentic, pin).wall for pin in pins)
        rates = {"1 core, MiB/s": f"{one:,.0f}", "2 cores, MiB/s": f"{two:,.0f}", "Gain": f"{two / one:.2f}x"}
        table.append({"Shape": name, **rates})
    return table


def _with_schemas(count: int, site: Site) -> Path:
    """The delegation schema, behind copies of it under other names."""
    folder, name = schemas_only(site.root), "fgentic.delegation.v1"
    names = [*(f"other.stream{number}.v1" for number in range(count - 1)), name]
    for each in names:
        (folder / f"{each}.yaml").write_text((REPOSITORY / f"schemas/{name}.yaml").read_text().replace(name, each))
    return site.approve("many", [BRIDGE_SOURCE | {"admit": names}], folder)


def _tenfold(bench: Bench) -> dict[str, list[tuple[Logs, Callable[[Site], Path]]]]:
    unit, mixed = bench.scaled(24 * MIB), partial(write_logs, bench, "mixed", MAIN["mixed"])
    return {
        "Pods, 100 to 1,000": [(mixed(unit * n, pods=100 * n), fgentic) for n in (1, 10)],
        "Bytes in each file": [(mixed(unit * n), fgentic) for n in (1, 10)],
        "Backlog, 2 to 20 files a pod": [(mixed(unit * n, files=2 * n), fgentic) for n in (1, 10)],
        "Schemas, 5 to 50": [(mixed(unit), partial(_with_schemas, 5 * n)) for n in (1, 10)],
    }


def scaling(bench: Bench) -> Table:
    """What ten times as much of one thing costs, on mixed logs."""
    table = []
    for what, cases in _tenfold(bench).items():
        small, large = (bench.repeat(to_directory, *case) for case in cases)
        table.append(
            {
                "Ten times the": what,
                "CPU s": f"{small.cpu:.3f} to {large.cpu:.3f}",
                "Growth": f"{large.cpu / small.cpu:.1f}x",
                "Peak MiB": f"{small.peak_mib:.0f} to {large.peak_mib:.0f}",
            }
        )
    return table


def s3(bench: Bench) -> Table:
    """To a locked MinIO bucket and to a directory. MinIO shares the cores, over plain HTTP."""
    table = []
    with scratch() as folder, run_minio(folder) as minio:

        def to_bucket(logs: Logs) -> Cost:
            with s3_bucket(minio) as bucket, new_site(bucket) as site:
                bucket.overrides = client_env(minio.url)  # Past the proxy.
                cost = read_logs(site, logs)
                check_rows(site, logs.shape.table, logs.records)
                return cost

        for name in ("dense", "mixed"):
            for store, cost in [("directory", to_directory), ("MinIO", to_bucket)]:
                table.append({"Shape": name, "Archive": store, **bench.repeat(cost, logs_of(bench, name)).cells()})
    return table


def _records_file(bench: Bench, count: int) -> Path:
    def generate(folder: Path) -> Facts:
        traffic = Traffic(bench.seed)
        with (folder / "records.jsonl").open("w") as file:
            file.writelines(traffic.delegation() + "\n" for _ in range(count))
        return {}

    return bench.cached(f"import-{count}", generate)[0] / "records.jsonl"


def imports(bench: Bench) -> Table:
    """`import` of delegation records in JSON Lines, and of ten times as many."""
    schema, table = "fgentic.delegation.v1", []

    def once(records: Path, count: int) -> Cost:
        with new_site() as site:
            pipeline = site.approve("import", [{"import": True, "admit": [schema]}])
            cost = measure(site, "import", pipeline, schema, records, *Node(site).flags())
            check_rows(site, DELEGATIONS, count)
            return cost

    for count in map(bench.scaled, IMPORTED_RECORDS):
        records = _records_file(bench, count)
        cost = bench.repeat(once, records, count)
        table.append({"MiB": f"{records.stat().st_size / MIB:.0f}", **cost.row_cells(count)})
    return table


def prepare(bench: Bench) -> None:
    for name in SHAPES:
        logs_of(bench, name)
    for name in OTHERS | FORMATS:
        logs_of(bench, name, SMALL)
    for name in ("dense", "mixed"):
        _many_pods(bench, name)
    _tenfold(bench)
    for count in IMPORTED_RECORDS:
        _records_file(bench, bench.scaled(count))
