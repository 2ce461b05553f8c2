"""What the scenario does on the node. It runs inside the cluster's namespaces, in a work folder."""

import json
import os
import subprocess
import threading
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
WORK = Path.cwd()
CONTROL = WORK / "control"
SERVICES = Path(os.environ["SERVICES"])
POD_LOGS = Path("/var/log/pods")
CANARY = b"CANARY"

Json = dict[str, Any]


def attempt(*command: str | Path, stdin: str = "", env: Json | None = None) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, input=stdin, env=environment(env), capture_output=True, text=True, check=False)


def run(*command: str | Path, stdin: str = "", env: Json | None = None) -> str:
    done = attempt(*command, stdin=stdin, env=env)
    assert done.returncode == 0, f"{command} exited {done.returncode}:\n{done.stdout[-3000:]}{done.stderr[-3000:]}"
    return done.stdout


def environment(extra: Json | None) -> dict[str, str]:
    """None of the caller's own credentials or settings."""
    kept = {name: os.environ[name] for name in ("PATH", "KUBECONFIG", "KUBECACHEDIR", "CONTAINERD_NAMESPACE")}
    return kept | {"HOME": str(WORK)} | (extra or {})


def wait_until(what: str, is_so: Callable[[], object], seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not is_so():
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.5)


def fetch(port: int, path: str) -> str:
    """The body, or "" for anything but a success."""
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://127.0.0.1:{port}{path}", timeout=5
        ) as reply:
            return str(reply.read().decode()) or "ok"
    except OSError:
        return ""


def kubectl(namespace: str, *arguments: str) -> str:
    return run("kubectl", "--namespace", namespace, *arguments)


def get(namespace: str, *what: str) -> Json:
    return dict(json.loads(kubectl(namespace, "get", *what, "--output=json")))


def apply(*objects: Json) -> None:
    run("kubectl", "apply", "--filename=-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))


def resource(kind: str, namespace: str, name: str, **parts: object) -> Json:
    version = "batch/v1" if kind == "Job" else "v1"
    return {"apiVersion": version, "kind": kind, "metadata": {"namespace": namespace, "name": name}, **parts}


def make_namespace(name: str, **levels: str) -> None:
    namespace = resource("Namespace", "", name)
    namespace["metadata"]["labels"] = {f"pod-security.kubernetes.io/{mode}": level for mode, level in levels.items()}
    apply(namespace)
    wait_until(f"the namespace {name}", lambda: get(name, "serviceaccounts")["items"])


def put_secret(name: str, files: dict[str, str]) -> None:
    apply(resource("Secret", "auditsink", name, stringData=files))


class Emitter:
    """A container named like Fgentic's bridge, which runs emit.sh and then the shell command `then`."""

    def __init__(self, name: str, rounds: int, records: int, pause: float = 0, then: str = "true") -> None:
        self.name, self.pod = name, f"matrix-a2a-bridge-{name}"
        script = f"sh /control/emit.sh {name} {rounds} {records} {pause}; {then}"
        mount = {"name": "control", "mountPath": "/control"}
        container = {"name": "bridge", "image": "localhost/busybox:test", "command": ["sh", "-c", script]}
        self.spec = {
            "containers": [container | {"volumeMounts": [mount]}],
            "volumes": [{"name": "control", "hostPath": {"path": str(CONTROL)}}],
            "automountServiceAccountToken": False,
            "terminationGracePeriodSeconds": 0,
            "restartPolicy": "Never",
        }

    def start(self, namespace: str = "bridge", restart: str = "Never") -> "Emitter":
        apply(resource("Pod", namespace, self.pod, spec=self.spec | {"restartPolicy": restart}))
        return self

    def as_job(self) -> Json:
        return resource("Job", "bridge", self.pod, spec={"ttlSecondsAfterFinished": 0, "template": {"spec": self.spec}})

    def printed(self) -> int:
        count = CONTROL / f"{self.name}.count"
        return int(count.read_text()) if count.exists() else 0

    def wait(self) -> None:
        wait_until(f"{self.name} to finish", (CONTROL / f"{self.name}.done").exists, 240)

    def stop(self) -> None:
        (CONTROL / f"{self.name}.stop").touch()
        self.wait()

    def delete(self) -> None:
        kubectl("bridge", "delete", "pod", self.pod)
        wait_until(f"the logs of {self.name} to go", lambda: not any(POD_LOGS.glob(f"bridge_{self.pod}_*/*/*")))


class OwnLogs:
    """Holds the logs of the chart's pods open, so that they can be read after the kubelet has deleted them."""

    def __init__(self) -> None:
        self.files: dict[Path, BinaryIO] = {}
        threading.Thread(target=self.watch, daemon=True).start()

    def watch(self) -> None:
        while True:
            try:
                for path in set(POD_LOGS.glob("auditsink_*/*/*.log")) - self.files.keys():
                    self.files[path] = path.open("rb")
            except FileNotFoundError:
                pass
            time.sleep(0.2)

    def read(self) -> dict[str, list[str]]:
        """Each file's lines, without the runtime's header."""
        texts = {path: os.pread(file.fileno(), 1 << 24, 0).decode() for path, file in self.files.copy().items()}
        return {str(path): [line.split(" ", 3)[3] for line in text.splitlines()] for path, text in texts.items()}
