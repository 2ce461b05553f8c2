"""Child processes, their clocks, and waiting."""

import json
import resource
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, Self

from rig import tool

Env = Mapping[str, str]


def eventually(what: str, holds: Callable[[], object], seconds: float = 60) -> None:
    deadline, pause = time.monotonic() + seconds, 0.02
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.5)


class Daemon:
    """A process that runs until it is told to stop, with its output in a file."""

    def __init__(self, command: Sequence[object], env: Env, log: Path) -> None:
        self.log = log
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                [str(word) for word in command], env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def entries(self) -> list[dict[str, Any]]:
        """auditsink's log, without a line that is still being written."""
        return [json.loads(line) for line in self.output().split("\n")[:-1] if line.startswith("{")]

    def is_running(self) -> bool:
        return self.process.poll() is None

    def until(self, what: str, holds: Callable[[], object], seconds: float = 60) -> None:
        """Waits like `eventually`, but not for a process that has died."""

        def holds_in_time() -> object:
            assert self.is_running(), f"exit {self.process.returncode} before {what}: {self.output()[-2000:]}"
            return holds()

        try:
            eventually(what, holds_in_time, seconds)
        except TimeoutError as error:
            error.add_note(self.output()[-2000:])
            raise

    def until_it_says(self, text: str) -> None:
        self.until(f"`{text}` in the log", lambda: text in self.output())

    def open_files(self) -> list[str]:
        targets = []
        for descriptor in Path(f"/proc/{self.process.pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                targets.append(str(descriptor.readlink()))
        return targets

    @contextmanager
    def descriptors_limited_to(self, count: int) -> Iterator[None]:
        before = resource.prlimit(self.process.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(self.process.pid, resource.RLIMIT_NOFILE, (count, before[1]))
        yield
        resource.prlimit(self.process.pid, resource.RLIMIT_NOFILE, before)

    def pause(self) -> None:
        self.process.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self.process.send_signal(signal.SIGCONT)

    def stop(self) -> None:
        self.process.terminate()
        assert self.process.wait(30) == 0, self.output()[-2000:]

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


def _faketime(**settings: str) -> Env:
    """As on a real node, setting the time leaves the monotonic clock alone."""
    library = tool("programs/lib/faketime/libfaketime.so.1")
    return {"LD_PRELOAD": str(library), "DONT_FAKE_MONOTONIC": "1", "NO_FAKE_STAT": "1", **settings}


def _offset(shift: timedelta) -> str:
    return f"{round(shift.total_seconds()):+}"


def shifted_clock(shift: timedelta) -> Env:
    return _faketime(FAKETIME=_offset(shift))


class SettableClock:
    """A wall clock that can be set while a process runs on it."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.env = _faketime(FAKETIME_TIMESTAMP_FILE=str(file), FAKETIME_NO_CACHE="1")
        self.shift(timedelta())

    def shift(self, shift: timedelta) -> None:
        draft = self.file.with_suffix(".new")
        draft.write_text(_offset(shift))
        draft.replace(self.file)
