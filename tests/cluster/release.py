"""The chart as installed, and its archive as an auditor sees it."""

import json
import subprocess
from pathlib import Path

from node import ROOT, WORK, Json, attempt, fetch, get, kubectl, put_secret, run, wait_until
from services import AWS, credentials

CHART = ROOT / "deploy/helm/auditsink"
BINARY = WORK / "auditsink"
AGENT_PORT, ARCHIVER_PORT = 9464, 9465


def make_key(name: str, role: str = "writer", secret: str = "") -> None:
    run(BINARY, "keygen", f"keys/{name}", "--role", role)
    put_secret(secret or f"{name}-key", {"signing.key": (WORK / "keys" / name / "signing.key").read_text()})


def public_keys() -> dict[str, str]:
    return {path.parent.name: path.read_text() for path in WORK.glob("keys/*/signing.pub")}


def merged(base: Json, changes: Json) -> Json:
    nested = {key for key, value in changes.items() if value and isinstance(value, dict) and key in base}
    return base | changes | {key: merged(base[key], changes[key]) for key in nested}


class Release:
    def __init__(self, prefix: str) -> None:
        self.url = f"s3://audit/{prefix}"
        self.values: Json = {
            "archive": {"url": self.url},
            "signingKey": {"existingSecret": "agent-key"},
            # The rest is for this cluster, whose pods reach nothing unless they are on the node's network.
            "image": {"repository": "localhost/auditsink", "tag": "test"},
            "toolsImage": {"repository": "localhost/auditsink-tools", "tag": "test"},
            "hostNetwork": True,
            "env": AWS,
            "agent": {"credentialsSecret": "writer", "flags": {"flush-interval": "2s"}},
        }

    def upgrade(self, **changes: object) -> None:
        self.values = merged(self.values, changes)
        command = ["helm", "upgrade", "--install", "--namespace=auditsink", "auditsink", str(CHART), "--values=-"]
        run(*command, stdin=json.dumps(self.values))

    def render_agent(self, **changes: object) -> Json:
        """The DaemonSet that the chart would give with these changes."""
        template = ["helm", "template", "--namespace=auditsink", "auditsink", str(CHART), "--values=-"]
        rendered = run(*template, "--show-only=templates/agent.yaml", stdin=json.dumps(merged(self.values, changes)))
        return dict(json.loads(run("kubectl", "create", "--dry-run=client", "-ojson", "--filename=-", stdin=rendered)))

    def roll_out_with_overlap(self, port: int) -> None:
        """Rolls the agent out as the chart does off the node's network. Here the new one needs a port of its own."""
        daemon_set = self.render_agent(hostNetwork=False, agent={"port": port})
        daemon_set["spec"]["template"]["spec"]["hostNetwork"] = True

        as_helm = ["--server-side", "--field-manager=helm", "--filename=-"]
        run("kubectl", "apply", *as_helm, stdin=json.dumps(daemon_set))
        self.wait_rolled_out(port)

    def wait_rolled_out(self, port: int = AGENT_PORT) -> None:
        kubectl("auditsink", "rollout", "status", "daemonset/auditsink-agent", "--timeout=120s")
        wait_until("the old agent to go", lambda: len(self.pods("agent")) == 1)
        wait_until("the new agent to read", lambda: self.metric("sources", port))

    def uninstall(self) -> None:
        run("helm", "uninstall", "--namespace=auditsink", "auditsink")
        wait_until("the pods to go", lambda: not self.pods("agent") and not self.pods("archiver"))

    def pods(self, component: str) -> list[Json]:
        return list(get("auditsink", "pods", f"--selector=app.kubernetes.io/component={component}")["items"])

    def wait_ready(self, component: str = "agent") -> None:
        def is_ready() -> bool:
            pods = [pod for pod in self.pods(component) if "deletionTimestamp" not in pod["metadata"]]
            return any(status["ready"] for pod in pods for status in pod["status"].get("containerStatuses", []))

        wait_until(f"a ready {component}", is_ready)

    def agent_process(self) -> str:
        """Changes with any restart."""
        return str(self.pods("agent")[0]["status"]["containerStatuses"][0]["containerID"])

    def agent_pid(self) -> int:
        tasks = dict(line.split()[:2] for line in run("ctr", "tasks", "list").splitlines())
        return int(tasks[self.agent_process().removeprefix("containerd://")])

    def metric(self, name: str, port: int = AGENT_PORT) -> float:
        """The sum of the series that start so."""
        lines = fetch(port, "/metrics").splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"auditsink_{name}"))

    def doctor(self) -> set[str]:
        """The checks that pass in the agent's own pod. None may find a problem."""
        command = ["auditsink", "doctor", "/etc/auditsink/pipelines/fgentic.yaml", "--format=json"]
        checks = json.loads(kubectl("auditsink", "exec", "daemonset/auditsink-agent", "--", *command))["checks"]
        return {check["name"] for check in checks if check["status"] == "ok"}

    def run_job(self, cron_job: str, name: str) -> int:
        """Its exit code."""
        kubectl("auditsink", "create", "job", name, f"--from=cronjob/auditsink-{cron_job}")

        def endings() -> list[Json]:
            pods = get("auditsink", "pods", f"--selector=job-name={name}")["items"]
            states = [status["state"] for pod in pods for status in pod["status"].get("containerStatuses", [])]
            return [state["terminated"] for state in states if "terminated" in state]

        wait_until(f"the job {name}", endings)
        return int(endings()[0]["exitCode"])

    def audit(
        self, *arguments: str, archive: Path | None = None, without: str = ""
    ) -> subprocess.CompletedProcess[str]:
        keys = [f"--key=keys/{name}/signing.pub" for name in public_keys() if name != without]
        flags = [f"--archive={archive or self.url}", "--format=json", *keys]
        return attempt(BINARY, *arguments, *flags, env=AWS | credentials("auditor"))

    def query(self, sql: str) -> list[Json]:
        done = self.audit("query", sql)
        assert done.returncode == 0, done.stderr
        return list(json.loads(done.stdout))

    def verify(self, archive: Path | None = None) -> Json:
        done = self.audit("verify", archive=archive)
        assert done.returncode == 0, done.stdout + done.stderr
        return dict(json.loads(done.stdout))
