"""Sizes, cached inputs, and how a cost is measured."""

import json
import resource
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb

from rig import REPOSITORY, tool
from rig.site import Site
from rig.stores import Store

MIB = 1 << 20
Table = list[dict[str, str]]
Facts = dict[str, Any]


@dataclass(frozen=True)
class Cost:
    cpu: float  # Seconds, user and system.
    wall: float
    peak_mib: float = 0
    output: object = None

    def cells(self) -> dict[str, str]:
        return {"CPU s": f"{self.cpu:.3f}", "Wall s": f"{self.wall:.3f}", "Peak MiB": f"{self.peak_mib:.0f}"}

    def row_cells(self, rows: int) -> dict[str, str]:
        return {"Rows": f"{rows:,}", **self.cells(), "Rows per CPU s": f"{rows / self.cpu:,.0f}"}


def median(costs: Sequence[Cost]) -> Cost:
    """The median times, and the highest peak."""
    cpu, wall = statistics.median(cost.cpu for cost in costs), statistics.median(cost.wall for cost in costs)
    return Cost(cpu, wall, max(cost.peak_mib for cost in costs), costs[0].output)


def measure(site: Site, *arguments: object, wrapper: Sequence[object] = (), status: int | None = 0) -> Cost:
    def children() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    # A direct child would report this process's peak if that were higher.
    peak = site.root / "peak"
    wrapper = ["/usr/bin/time", "--quiet", "--format=%M", f"--output={peak}", *wrapper]
    cpu, wall = children(), time.perf_counter()
    done = site.run(*arguments, wrapper=wrapper, status=status, seconds=3600)
    return Cost(children() - cpu, time.perf_counter() - wall, int(peak.read_text()) / 1024, done.stdout)


def read(site: Site, *arguments: object, status: int | None = 0) -> Cost:
    return measure(site, *arguments, *site.reader_flags(), status=status)


def measure_duckdb(sql: str) -> Cost:
    """On a new connection, so nothing is cached. Starting DuckDB is not counted."""
    with duckdb.connect(config={"preserve_insertion_order": False, "autoinstall_known_extensions": False}) as database:
        database.execute("set enable_progress_bar = false")
        cpu, wall = time.process_time(), time.perf_counter()
        rows = database.execute(sql).fetchall()
        return Cost(time.process_time() - cpu, time.perf_counter() - wall, output=rows)


def files_under(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]


def bytes_under(folder: Path) -> int:
    return sum(path.stat().st_size for path in files_under(folder))


def schemas_only(root: Path, *names: str) -> Path:
    """A folder with these shipped schemas, and the named patterns."""
    folder, shipped = root / "schemas", REPOSITORY / "schemas"
    folder.mkdir(exist_ok=True)
    for file in [*shipped.glob("*.patterns.yaml"), *(shipped / f"{name}.yaml" for name in names)]:
        shutil.copy(file, folder)
    return folder


@contextmanager
def scratch() -> Iterator[Path]:
    """On the same disk as the inputs, because /tmp may be memory, where a sync is free."""
    with tempfile.TemporaryDirectory(prefix="scratch-", dir=tool("")) as folder:
        yield Path(folder)


@contextmanager
def new_site(store: Store | None = None) -> Iterator[Site]:
    with scratch() as root, Site(root, store) as site:
        yield site


@dataclass(frozen=True)
class Bench:
    scale: float
    seed: int
    runs: int
    only_shapes: tuple[str, ...]
    lasting: ExitStack = field(default_factory=ExitStack)  # What several benchmarks share.

    def scaled(self, amount: int, least: int = 1) -> int:
        return max(least, round(amount * self.scale))

    def repeat(self, run: Callable[..., Cost], *arguments: object) -> Cost:
        return median([run(*arguments) for _ in range(self.runs)])

    def cached(self, name: str, generate: Callable[[Path], Facts], can_resume: bool = False) -> tuple[Path, Facts]:
        """A folder that `generate` has filled, and what it said about it."""
        folder = tool(f"inputs/{name}-seed{self.seed}")
        facts = folder / "facts.json"
        if not facts.exists():
            print(f"Generating {folder.name}", file=sys.stderr)
            if not can_resume:
                shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True, exist_ok=True)
            facts.write_text(json.dumps(generate(folder)))
        return folder, json.loads(facts.read_text())
