"""The agent while pods print."""

import bisect
import itertools
import re
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TypeVar

from e2e.backlog import check_rows, fgentic
from e2e.bench import Bench, Table, new_site, scratch
from e2e.shapes import MAIN
from rig.minio import run_minio
from rig.net import free_address, metrics
from rig.process import Daemon
from rig.site import Node, Site, duck
from rig.stores import s3_bucket
from rig.traffic import DELEGATIONS, Traffic, cri, stamp

T = TypeVar("T")
LINES_A_SECOND, BUSY_PODS, IDLE_PODS = 10_000, 100, 250


def node_with_pods(site: Site, count: int) -> tuple[Node, list[Path]]:
    node = Node(site)
    node.pipeline = fgentic(site)
    containers = [node.container() for _ in range(count)]
    for container in containers:
        container.print(site.traffic.diagnostic())
    return node, [container.log for container in containers]


def mixed_lines(bench: Bench, seconds: float) -> list[tuple[str, bool]]:
    traffic = Traffic(bench.seed)
    return [MAIN["mixed"].line(traffic) for _ in range(round(seconds * LINES_A_SECOND))]


def print_steadily(logs: list[Path], lines: list[tuple[str, bool]]) -> list[float]:
    """One write for each line, as a runtime makes. Returns when each record was printed."""
    printed = []
    with ExitStack() as stack:
        files = itertools.cycle([stack.enter_context(log.open("ab", buffering=0)) for log in logs])
        began = time.monotonic()
        for number, (line, is_record) in enumerate(lines):
            if number % 20 == 0:
                time.sleep(max(0, began + number / LINES_A_SECOND - time.monotonic()))
            next(files).write(cri(stamp(time.time_ns()), line))
            if is_record:
                printed.append(time.time())
    return printed


def cpu_seconds(agent: Daemon) -> float:
    # Linux numbers a process's CPU clock like this. It counts nanoseconds, and threads that have ended.
    return time.clock_gettime((~agent.process.pid << 3) | 2)


def memory_mib(agent: Daemon, name: str) -> str:
    found = re.search(rf"{name}:\s*(\d+)", Path(f"/proc/{agent.process.pid}/status").read_text())
    assert found
    return f"{int(found[1]) / 1024:.1f}"


def cost(bench: Bench) -> Table:
    """Running cost with the default settings. At scale 1 the window takes in one flush."""
    lines = mixed_lines(bench, max(3, 62 * min(bench.scale, 2)))
    with new_site() as busy_site, new_site() as idle_site:
        (busy, logs), (idle, _) = node_with_pods(busy_site, BUSY_PODS), node_with_pods(idle_site, IDLE_PODS)
        agents = [node.start(flush="60s") for node in (busy, idle)]
        time.sleep(1)
        before, began = [cpu_seconds(agent) for agent in agents], time.monotonic()
        printed = print_steadily(logs, lines)
        took = time.monotonic() - began
        loads = [f"{len(lines) / took:,.0f} mixed lines a second from {BUSY_PODS} pods", f"{IDLE_PODS} idle containers"]
        table = [
            {
                "Load": load,
                "Seconds": f"{took:.0f}",
                "Share of a core": f"{(cpu_seconds(agent) - start) / took:.3%}",
                "Resident MiB": memory_mib(agent, "VmRSS"),
                "Of which heap and stacks": memory_mib(agent, "RssAnon"),
                "Peak MiB": memory_mib(agent, "VmHWM"),
            }
            for load, agent, start in zip(loads, agents, before, strict=True)
        ]
        agents[0].stop()
        check_rows(busy_site, DELEGATIONS, len(printed))
        return table


def watch(look: Callable[[], T], every: float, until: float) -> Iterator[tuple[float, T]]:
    while time.time() < until:
        seen = look()
        yield time.time(), seen
        time.sleep(every)


def percentiles(stage: str, delays: list[float]) -> dict[str, str]:
    cuts = statistics.quantiles(delays, n=100)
    figures = {"Median": cuts[49], "p99": cuts[98], "Longest": max(delays)}
    return {"From print to": stage} | {f"{name}, ms": f"{seconds * 1000:,.0f}" for name, seconds in figures.items()}


def latency(bench: Bench) -> Table:
    """Delay at 10,000 mixed lines a second from 100 pods. Polling adds up to 10 ms, and 100 ms for the bucket."""
    seconds, flush, address = max(3, 15 * min(bench.scale, 4)), 3, free_address()
    lines = mixed_lines(bench, seconds)
    with scratch() as folder, run_minio(folder) as minio, s3_bucket(minio) as bucket, new_site(bucket) as site:
        node, logs = node_with_pods(site, BUSY_PODS)
        node.start("--listen", address, flush=f"{flush}s")
        end = time.time() + seconds + flush + 3
        with ThreadPoolExecutor() as pool:
            scrape = partial(metrics, address, "admitted_total", "spool_bytes")
            scrapes = pool.submit(lambda: list(watch(scrape, 0.01, end)))
            listings = pool.submit(lambda: list(watch(lambda: bucket.under("tables/"), 0.1, end)))
            printed = print_steadily(logs, lines)
        check_rows(site, DELEGATIONS, len(printed))
        # Rows are counted before their commit, and the spool's size changes after it.
        commits = [
            (at, now[0]) for (_, before), (at, now) in itertools.pairwise(scrapes.result()) if now[1] != before[1]
        ]
        times, totals = zip(*commits, strict=True)
        to_spool = [times[bisect.bisect_right(totals, number)] - at for number, at in enumerate(printed)]
        arrivals = {str(site.root / "download" / v.path): at for at, seen in reversed(listings.result()) for v in seen}
        rows = duck("select filename, epoch(sink_time) as printed from read_parquet(?)", list(arrivals))
        to_bucket = [arrivals[row["filename"]] - row["printed"] for row in rows]
    return [percentiles("the spool", to_spool), percentiles(f"MinIO, flushing every {flush} s", to_bucket)]
