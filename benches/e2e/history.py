"""An archive of 90 days, written by real agents, before and after compaction."""

import json
import math
import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from pathlib import Path

from e2e.bench import Bench, Cost, Facts, measure, schemas_only, scratch
from rig.process import shifted_clock
from rig.site import BRIDGE_SOURCE, Node, Site, duck
from rig.traffic import DELEGATIONS, Traffic

DAYS, WRITERS, RUNS_A_WRITER = 90, 100, 100
DELEGATIONS_A_RUN, ONE_LEDGER_STEP_IN = 800, 4


def _objects(root: Path, writer: int, table: str = "*") -> list[Path]:
    return sorted(root.glob(f"archive/tables/{table}/*/node-{writer}_*"))


def _write(root: Path, seed: int, writer: int) -> None:
    """One writer's agent runs, each with its clock set back. A writer that was interrupted starts over."""
    manifests = list(root.glob(f"archive/manifests/*/node-{writer}_*/*.json"))
    if sum(json.loads(file.read_bytes())["manifest"]["kind"] == "stop" for file in manifests) == RUNS_A_WRITER:
        return
    for file in manifests + _objects(root, writer):
        file.unlink()
    for emptied in {file.parent for file in manifests}:
        shutil.rmtree(emptied)
    with scratch() as folder, Site(folder) as site:
        site.writer_key, site.traffic = root / "writer/signing.key", Traffic(seed * 10_000 + writer)
        site.traffic.rooms, site.traffic.agents = Traffic(seed).rooms, Traffic(seed).agents
        node = Node(site, f"node-{writer}")
        node.pipeline, node.destination = root / "history.yaml", ["--archive", root / "archive"]
        container = node.container()
        first = datetime.now(UTC) - timedelta(days=DAYS + 2) + timedelta(minutes=writer)
        for run in range(RUNS_A_WRITER):
            moment = first + timedelta(days=DAYS) * run / RUNS_A_WRITER
            site.traffic.go_to(moment)
            batch = [site.traffic.token("$") for _ in range(DELEGATIONS_A_RUN)]
            steps = map(site.traffic.ledger_step, batch[::ONE_LEDGER_STEP_IN])
            container.print(*map(site.traffic.delegation, batch), *steps)
            node.once(env=shifted_clock(moment + timedelta(minutes=1) - datetime.now(UTC)))
            if run % 2:  # Files that were read to their end go, as on a node.
                for old in container.folder.glob("0.log.*"):
                    old.unlink()
                container.rotate()


@cache
def uncompacted(bench: Bench) -> tuple[Site, Facts]:
    """At scale 1 it has 10 million rows, 100 writers and 20,000 objects. It is cached, so don't write to it."""
    writers = math.ceil(WRITERS * bench.scale)

    def generate(root: Path) -> Facts:
        schemas = schemas_only(root, *BRIDGE_SOURCE["admit"])
        Site(root).approve("history", schemas=schemas, retention_days=3650)  # So that it never falls overdue.
        with ProcessPoolExecutor() as pool:
            list(pool.map(partial(_write, root, bench.seed), range(writers)))
        middle = _objects(root, 0, DELEGATIONS)[RUNS_A_WRITER // 2]
        [row] = duck("select matrix_event_id from read_parquet(?) limit 1", str(middle))
        rows = writers * RUNS_A_WRITER * (DELEGATIONS_A_RUN + DELEGATIONS_A_RUN // ONE_LEDGER_STEP_IN)
        return {"event": row["matrix_event_id"], "rows": rows, "writers": writers}

    root, facts = bench.cached(f"history-{writers}", generate, can_resume=True)
    return Site(root), facts


@cache
def compacted(bench: Bench) -> tuple[Site, Cost]:
    """A copy that lasts until the benchmarks end, and what compacting it cost."""
    folder = bench.lasting.enter_context(scratch())
    for part in ("archive", "writer", "maintainer"):
        shutil.copytree(uncompacted(bench)[0].root / part, folder / part, copy_function=os.link)
    site = Site(folder)
    return site, measure(site, "compact", *site.maintainer_flags())
