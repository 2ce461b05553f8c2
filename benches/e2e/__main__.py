"""Measures auditsink end to end, and prints a Markdown table for each benchmark."""

import argparse
import os
import platform
import re
import shutil
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path

import duckdb

from e2e import backlog, fleet, history, live, queries, upkeep
from e2e.bench import Bench, Table
from rig import tool

BENCHMARKS: dict[str, Callable[[Bench], Table]] = {
    "ingest": backlog.ingest,
    "shapes": backlog.shapes,
    "formats": backlog.formats,
    "size": backlog.size,
    "cores": backlog.cores,
    "scaling": backlog.scaling,
    "s3": backlog.s3,
    "import": backlog.imports,
    "live": live.cost,
    "latency": live.latency,
    "verify": upkeep.verify,
    "upkeep": upkeep.upkeep,
    "query": queries.query,
    "requests": queries.requests,
    "archiver": fleet.archiver,
    "writers": fleet.writers,
    "takeover": fleet.takeover,
}


def summary(name: str) -> str:
    return " ".join((BENCHMARKS[name].__doc__ or "").split())


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}"


def markdown(table: Table) -> str:
    rows = [list(table[0]), ["-"] * len(table[0]), *(list(row.values()) for row in table)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def report(name: str, bench: Bench) -> bool:
    """False if it failed, which stops no other."""
    began = time.monotonic()
    try:
        if table := BENCHMARKS[name](bench):
            print(f"\n### {name}\n\n{summary(name)}\n\n{markdown(table)}", flush=True)
    except Exception:
        traceback.print_exc()
        return False
    print(f"({name} took {time.monotonic() - began:.0f} s)", file=sys.stderr)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(
        "benches/run",
        description=__doc__,
        epilog="\n".join(f"  {name:9} {summary(name).partition('. ')[0].rstrip('.')}" for name in BENCHMARKS),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="the benchmarks to run (default: all)")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size; 0.02 is a quick trial")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--runs", type=int, default=3, help="how many runs each median is taken from")
    parser.add_argument("--shape", action="append", default=[], help="limits the three on logs; may repeat")
    parser.add_argument("--fresh", action="store_true", help="deletes the cached inputs first")
    parser.add_argument("--prepare", action="store_true", help="only fills the cache of inputs")
    options = parser.parse_args()
    if unknown := {*options.names} - BENCHMARKS.keys():
        parser.error(f"there is no benchmark named {', '.join(sorted(unknown))}")
    if options.fresh:
        shutil.rmtree(tool("inputs"), ignore_errors=True)
    bench = Bench(options.scale, options.seed, options.runs, tuple(options.shape))
    if options.prepare:
        backlog.prepare(bench)
        history.uncompacted(bench)
        return 0

    print(f"{machine()}; DuckDB {duckdb.__version__}; scale {bench.scale:g}, seed {bench.seed}, {bench.runs} runs.")
    with bench.lasting:
        outcomes = [report(name, bench) for name in options.names or BENCHMARKS]
    return 0 if all(outcomes) else 1


sys.exit(main())
