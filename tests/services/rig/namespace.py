"""A user and mount namespace of a test's own, in which limits and mounts touch nothing else on the machine."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class Namespace:
    def __init__(self, pid: int) -> None:
        assert os.readlink(f"/proc/{pid}/ns/user") != os.readlink("/proc/self/ns/user")
        self.pid = pid
        self.wrapper = ["nsenter", f"--target={pid}", "--user", "--mount", "--preserve-credentials"]

    def run(self, *command: object) -> None:
        subprocess.run([*self.wrapper, *map(str, command)], check=True, timeout=30)

    def mount_tmpfs(self, folder: Path, size: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.run("mount", "--types=tmpfs", f"--options=size={size}", "tmpfs", folder)

    def remount(self, folder: Path, options: str) -> None:
        self.run("mount", "--options-mode=ignore", f"--options=remount,{options}", folder)

    def limit(self, name: str, value: int) -> None:
        """Each user namespace has its own /proc/sys/user."""
        self.run("sh", "-c", f"echo {value} > /proc/sys/user/{name}")

    def view(self, path: Path) -> Path:
        """How a process outside reaches what is at `path` inside."""
        return Path(f"/proc/{self.pid}/root{path}")


@contextmanager
def new_namespace() -> Iterator[Namespace]:
    # `cat` keeps it alive until its input closes, and its echo shows that the namespace is ready.
    command = ["unshare", "--user", "--map-root-user", "--mount", "cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as holder:
        assert holder.stdin
        assert holder.stdout
        holder.stdin.write(b"\n")
        assert holder.stdout.read(1), "these tests need unprivileged user namespaces"
        yield Namespace(holder.pid)
