"""The commands that check and compact an archive."""

import hashlib
import shutil
import time
from functools import partial

from e2e.backlog import logs_of, read_logs
from e2e.bench import MIB, Bench, Table, bytes_under, files_under, new_site, read
from e2e.history import compacted, uncompacted
from rig.site import Site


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

    with new_site() as large:
        for _ in range(6):  # Each is a new writer.
            read_logs(large, logs_of(bench, "dense"))
            shutil.rmtree(large.root / "nodes")
        return [row("large", large), row("small", uncompacted(bench)[0])]


def upkeep(bench: Bench) -> Table:
    """`compact`, `coverage` and `verify` on an archive of 90 days. `compact` and `verify` run once."""
    (before, facts), (after, compaction) = uncompacted(bench), compacted(bench)
    manifests = len(files_under(before.download() / "manifests"))
    # The agents ran only now and then, so coverage rightly exits 1.
    coverage = partial(bench.repeat, partial(read, status=1))
    costs = {
        "coverage, before compaction": coverage(before, "coverage", "--format=json"),
        "compact": compaction,
        "coverage": coverage(after, "coverage", "--format=json"),
        "verify, with its proof of the rollups": read(after, "verify"),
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
