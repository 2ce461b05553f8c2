"""Drives the auditsink binary from outside, and runs the servers that it talks to. The benchmarks use it too."""

import os
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[3]


def binary() -> Path:
    return Path(os.environ["AUDITSINK"])


def tool(path: str) -> Path:
    """Something that tools.sh installed."""
    return Path(os.environ["AUDITSINK_TOOLS"], path)
