"""The life of an installed chart, step by step, and then the audit of what it archived. `run` starts it."""

import json
import os
import shutil
import signal
import sys
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path

from node import (
    CANARY,
    CONTROL,
    HERE,
    POD_LOGS,
    ROOT,
    WORK,
    Emitter,
    Json,
    OwnLogs,
    apply,
    attempt,
    fetch,
    get,
    kubectl,
    make_namespace,
    put_secret,
    resource,
    run,
    wait_until,
)
from release import AGENT_PORT, ARCHIVER_PORT, BINARY, CHART, Release, make_key, public_keys
from services import Kagent, Store, duckdb, start_kafka, start_kagent, start_ledger

STATE = Path("/var/lib/auditsink/auditsink.auditsink")
HEADS = WORK / "heads/heads.json"
TABLE = "fgentic_delegation_v1"
WIDER_POLICY = """extends: base.yaml
sources:
  - pods: {namespace: shop, container: bridge}
    admit: [fgentic.delegation.v1]
"""
# What was sealed this long before an interruption may still have been on its way.
UPLOAD_TIME = timedelta(seconds=5)
LEAP_DAY = "0 0 29 2 *"

Span = tuple[datetime, datetime]


def now() -> datetime:
    return datetime.now(UTC)


def moment(text: str) -> datetime:
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def span_of(hole: Json) -> Span:
    return moment(hole["from"] or "1970-01-01T00:00:00Z"), moment(hole["to"])


def overlap(one: Span, other: Span) -> bool:
    return one[0] <= other[1] and other[0] <= one[1]


def plain_counts(archive: Path, name: str) -> Json:
    """What a reader with no knowledge of manifests finds of one emitter."""
    return duckdb(f"""
        select count(*) as found, count(distinct matrix_event_id) as different, count(distinct sink_file) as files,
               max(split_part(matrix_event_id, '-', 2)::int) + 1 as last
        from '{archive}/tables/{TABLE}/*/*.parquet' where sink_pod = 'matrix-a2a-bridge-{name}'""")[0]


class Scenario:
    def __init__(self) -> None:
        CONTROL.mkdir()
        shutil.copy(HERE / "emit.sh", CONTROL)
        make_namespace("auditsink", enforce="privileged")
        for namespace in ("bridge", "shop", "elsewhere"):
            make_namespace(namespace)
        self.store, self.release, self.logs = Store("direct", "fleet", "control-plane"), Release("direct"), OwnLogs()
        self.steady, self.unseen = Emitter("steady", 10**6, 20, 0.2), Emitter("unseen", 1, 10)
        # Emitters of which every record must be archived.
        self.whole: list[Emitter] = []
        # When the test kept the agent from reading.
        self.interruptions: list[Span] = []

    @contextmanager
    def interruption(self) -> Iterator[None]:
        began = now() - UPLOAD_TIME
        yield
        self.release.wait_ready()
        self.interruptions.append((began, now()))

    def wait_archived(self, emitter: Emitter) -> None:
        last = f"select 1 from {TABLE} where matrix_event_id = '${emitter.name}-{emitter.printed() - 1}'"
        wait_until(f"the records of {emitter.name}", lambda: self.release.audit("query", last).stdout.count("{"))

    def emit(self, name: str, records: int, namespace: str = "bridge") -> Emitter:
        emitter = Emitter(name, 1, records).start(namespace)
        emitter.wait()
        self.whole.append(emitter)
        return emitter

    def the_api_server_accepts_the_manifests(self) -> None:
        run("kubectl", "apply", "--dry-run=server", "--filename", ROOT / "deploy/manifests/auditsink.yaml")
        make_namespace("strict", warn="restricted")
        values = [f"--values={ROOT}/deploy/tests/everything.yaml", f"--values={CHART}/values-eks.yaml"]
        values += ["--set=monitoring.podMonitor=false,monitoring.alerts=false"]
        everything = run("helm", "template", "all", CHART, "--namespace=strict", *values)
        done = attempt("kubectl", "create", "--dry-run=server", "--filename=-", stdin=everything)
        assert done.returncode == 0, done.stderr
        warnings = done.stderr.splitlines()
        assert ["hostPath" in warning for warning in warnings] == [True], f"only the agent may fall short: {warnings}"

    def the_agent_starts_without_privileges(self) -> None:
        make_key("agent")
        self.release.upgrade()
        self.release.wait_ready()
        process = Path(f"/proc/{self.release.agent_pid()}")
        status = dict(line.split(":\t", 1) for line in (process / "status").read_text().splitlines())
        assert (set(status["Uid"].split()), int(status["CapBnd"], 16)) == ({"65532"}, 0), status
        assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2"), status
        mounts = {line.split()[1]: line.split()[3][:2] for line in (process / "mounts").read_text().splitlines()}
        assert mounts["/"] == mounts[str(POD_LOGS)] == "ro"
        assert not any("serviceaccount" in path for path in mounts)

    def doctor_finds_no_problem_and_no_needless_right(self) -> None:
        assert {"lock", "create_only", "rights"} <= self.release.doctor()

    def a_pod_prints_100000_records_through_rotation_and_is_deleted(self) -> None:
        bulk = Emitter("bulk", 50, 2000, 0.4).start()
        bulk.wait()
        bulk.delete()
        self.whole.append(bulk)
        self.wait_archived(bulk)
        wait_until("an empty spool", lambda: self.release.metric("spool_bytes") == 0)
        archive = self.store.download("direct")
        counts, verified = plain_counts(archive, "bulk"), self.release.verify(archive)
        print(f"        printed {bulk.printed()}; DuckDB: {counts}; verified {verified['objects']} objects")
        assert counts["found"] == counts["different"] == counts["last"] == bulk.printed() == 100_000
        assert counts["files"] >= 4, "the log was not rotated several times"

    def fifty_jobs_a_crash_loop_and_a_forger_come_and_go(self) -> None:
        self.steady.start()
        crash = Emitter("crash", 1, 100, then='[ "$(cat /control/crash.count)" -ge 300 ]').start(restart="OnFailure")
        forger = Emitter("forger", 1, 100).start("elsewhere")
        jobs = [Emitter(f"job{number}", 1, 20) for number in range(50)]
        apply(*(job.as_job() for job in jobs))
        wait_until("the Jobs to be deleted", lambda: not get("bridge", "jobs")["items"], 240)
        # A log that goes while no agent runs is rightly a gap, and the kubelet lags behind the API.
        wait_until("the Jobs' logs to go", lambda: not any(POD_LOGS.glob("bridge_*-job*/*/*")))
        wait_until("the agent to let them go", lambda: self.release.metric("sources") == 2, 20)
        wait_until("two crashes", lambda: crash.printed() == 300)
        assert {job.printed() for job in jobs} == {20}
        assert forger.printed() == 100
        self.whole += [crash, *jobs]

    def a_rollout_leaves_the_node_covered(self) -> None:
        began = now()
        with self.interruption():
            self.release.roll_out_with_overlap(AGENT_PORT + 100)
            self.release.roll_out_with_overlap(AGENT_PORT)
        self.wait_archived(self.emit("rolled", 10))

        coverage = json.loads(self.release.audit("coverage", f"--from={began.isoformat()}").stdout)
        silences = [(hole["reason"], hole["tolerated"]) for hole in coverage["silences"]]
        print("        silences:", [str(end - start) for start, end in map(span_of, coverage["silences"])])
        assert (silences, coverage["gaps"]) == ([("restart", True)] * 2, []), coverage

        with self.interruption():
            self.release.upgrade()
            self.release.wait_rolled_out()

    def the_agents_pod_is_force_deleted(self) -> None:
        with self.interruption():
            kubectl("auditsink", "delete", "pod", self.release.pods("agent")[0]["metadata"]["name"], "--force")

    def the_agent_is_killed(self) -> None:
        process = self.release.agent_process()
        with self.interruption():
            os.kill(self.release.agent_pid(), signal.SIGKILL)
            wait_until("a new container", lambda: self.release.agent_process() != process)

    def an_upgrade_changes_the_policy_without_a_restart(self) -> None:
        process = self.release.agent_process()
        for folder in ("pipelines", "schemas"):
            shutil.copytree(ROOT / folder, WORK / "policy" / folder)
        pipelines = WORK / "policy/pipelines"
        # The release goes on naming fgentic.yaml, so the shipped file moves aside.
        (pipelines / "fgentic.yaml").rename(pipelines / "base.yaml")
        (pipelines / "fgentic.yaml").write_text(WIDER_POLICY)

        def upgrade(*names: str) -> None:
            self.release.upgrade(policy={"files": {name: (pipelines / name).read_text() for name in names}})

        upgrade("base.yaml", "fgentic.yaml")
        wait_until("the unapproved policy to be refused", lambda: self.release.metric("policy_refused"))
        self.wait_archived(self.emit("meanwhile", 10))
        shop = self.emit("shop", 100, "shop")
        assert not self.release.query(f"select 1 from {TABLE} where sink_namespace = 'shop'")
        run(BINARY, "schema", "approve", pipelines / "fgentic.yaml")
        upgrade("fgentic.lock")
        self.wait_archived(shop)
        assert self.release.metric("policy_refused") == 0
        assert self.release.agent_process() == process

    def the_key_is_rotated_without_a_restart(self) -> None:
        process = self.release.agent_process()
        make_key("second", secret="agent-key")
        wait_until("the new key's use", lambda: self.release.audit("verify", without="second").returncode == 1)
        assert self.release.agent_process() == process

    def the_agent_stays_live_through_a_store_outage(self) -> None:
        process = self.release.agent_process()
        self.store.kill()
        brief = self.emit("outage", 1000)
        brief.delete()
        wait_until("failed uploads", lambda: self.release.metric("upload_errors") >= 5)
        assert fetch(AGENT_PORT, "/healthz")
        assert fetch(AGENT_PORT, "/readyz")
        assert self.release.metric("spool_bytes")
        self.assert_no_content_in(STATE)
        assert CANARY.decode() not in fetch(AGENT_PORT, "/metrics")
        self.store.start()
        self.wait_archived(brief)
        assert self.release.agent_process() == process

    def the_nodes_state_is_wiped_with_rows_in_its_spool(self) -> None:
        self.wait_archived(self.emit("twice", 100))
        with self.interruption():
            self.store.kill()
            wait_until("rows in the spool", lambda: self.release.metric("spool_bytes") > 10_000)
            self.release.upgrade(agent={"nodeSelector": {"kubernetes.io/os": "none"}})
            wait_until("the agent to go", lambda: not self.release.pods("agent"))
            shutil.rmtree(STATE)
            self.unseen.start().wait()
            self.unseen.delete()
            self.store.start()
            self.release.upgrade(agent={"nodeSelector": {"kubernetes.io/os": "linux"}})
        self.steady.stop()
        self.wait_archived(self.steady)

    def the_jobs_run_under_their_own_identities(self) -> None:
        self.wait_archived(self.emit("asked", 3))
        make_key("maintainer", "maintainer")
        put_secret("ledger", start_ledger())
        heads = HEADS.parent
        heads.mkdir()
        shutil.chown(heads, 65532)
        volume = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": str(heads)}}
        apply(resource("PersistentVolume", "", "heads", spec=volume))
        roles = {"verify": "auditor", "compact": "compactor", "expire": "maintainer", "collector": "archiver"}
        jobs: Json = {
            job: {"enabled": True, "schedule": LEAP_DAY, "credentialsSecret": role} for job, role in roles.items()
        }
        jobs["compact"]["env"] = {"AUDITSINK_THROUGH": now().date().isoformat()}
        jobs["collector"] |= {"kagent": {"url": start_kagent()}, "ledger": {"existingSecret": "ledger"}}
        self.release.upgrade(trustedKeys=public_keys(), maintainerKey={"existingSecret": "maintainer-key"}, **jobs)
        # Compaction comes last, since a rollup makes each later verify slow in a dev build.
        for job in ("verify", "expire", "collector"):
            assert self.release.run_job(job, job) == 0, job

    def the_collector_imports_each_task_and_ledger_row_once(self) -> None:
        tasks = self.release.query("select id, kagent_user_id, total_token_count from kagent_task_v1 order by id")
        assert [list(task.values()) for task in tasks] == [[f"task-{n}", "@a+b:corp.example", 100 * n] for n in (1, 2)]
        assert len(self.release.query("select job_id from fgentic_ledger_row_v1")) == 3
        listing = ["find", "store/audit/direct/tables", "--regex=kagent|ledger"]
        objects = self.store.client(*listing).splitlines()
        assert len(objects) == 3, objects
        Kagent.asked.clear()
        assert self.release.run_job("collector", "collector-again") == 0
        assert set(Kagent.asked) == {"context/0"}, "only the forgotten session is asked for again"
        assert self.store.client(*listing).splitlines() == objects

    def the_first_key_is_retired(self) -> None:
        apply(resource("ConfigMap", "auditsink", "at-theft", data={"heads.json": HEADS.read_text()}))
        key = self.release.values["trustedKeys"].pop("agent")
        self.release.upgrade(retired={"keys": {"agent": key}, "headsConfigMap": "at-theft"})
        assert self.release.run_job("verify", "verify-with-a-retired-key") == 0

    def verify_checks_the_last_heads(self) -> None:
        saved = json.loads(HEADS.read_text())
        saved["heads"]["removed-writer"] = next(iter(saved["heads"].values()))
        HEADS.write_text(json.dumps(saved))
        assert self.release.run_job("verify", "verify-with-a-writer-gone") == 1

    def the_compact_job_rolls_up_the_day(self) -> None:
        assert self.release.run_job("compact", "compact") == 0
        assert self.store.client("find", "store/audit/direct/rollups", "--name=*.parquet")

    def every_record_is_there_once_or_in_a_hole_that_the_test_made(self) -> None:
        uninstalled = now()
        self.release.uninstall()
        coverage = json.loads(self.release.audit("coverage").stdout)
        self.interruptions.append((uninstalled, now()))
        holes = coverage["gaps"] + coverage["silences"]
        print("        holes:", dict(Counter(hole["reason"] for hole in holes)))
        for hole in holes:
            assert any(overlap(span_of(hole), span) for span in self.interruptions), f"nothing explains {hole}"
        for gap in coverage["gaps"]:
            at_risk = [source for source in gap["sources"] if self.steady.pod in source]
            assert at_risk or gap["reason"] == "unfinished_upload", f"a gap in a log that was read to its end: {gap}"

        rows = self.release.query(f"select matrix_event_id as id, sink_time from {TABLE}")
        times = {row["id"]: row["sink_time"] for row in rows}
        assert len(times) == len(rows), "query shows a record twice"

        def ids(*emitters: Emitter) -> set[str]:
            return {f"${emitter.name}-{number}" for emitter in emitters for number in range(emitter.printed())}

        printed = ids(self.steady, self.unseen, *self.whole)
        assert times.keys() <= printed, f"not from a bound pod: {list(times.keys() - printed)[:5]}"
        assert ids(*self.whole) <= times.keys(), f"lost: {sorted(ids(*self.whole) - times.keys())[:20]}"
        unseen_at = datetime.fromtimestamp((CONTROL / "unseen.count").stat().st_mtime, UTC)
        assert any(overlap(span_of(hole), (unseen_at, unseen_at)) for hole in holes), "a loss is in no hole"
        # On a slow machine, the kubelet can rotate some of these away while no agent runs.
        kept = [number for number in range(self.steady.printed()) if f"$steady-{number}" in times]
        assert kept[0] == 0
        assert kept[-1] == self.steady.printed() - 1
        for before, after in pairwise(kept):
            if after > before + 1:
                lost = moment(times[f"$steady-{before}"]), moment(times[f"$steady-{after}"])
                assert any(overlap(span_of(hole), lost) for hole in holes), f"steady {before} to {after} is in no hole"
        print(f"        printed {len(printed)}, found once {len(rows)}, inside a hole {len(printed) - len(rows)}")

    def verify_passes_on_the_bucket_and_on_a_copy(self) -> None:
        archive = self.store.download("direct")
        outcome = self.release.verify()
        assert self.release.verify(archive)["rows"] == outcome["rows"]
        assert plain_counts(archive, "twice")["found"] == 200, "the wipe made no repeats for query to hide"
        print("       ", {key: outcome[key] for key in ("writers", "manifests", "objects", "rows")})

    def fleet_mode_archives_through_kafka(self) -> None:
        kubectl("bridge", "delete", "pods", "--all")
        make_key("archiver")
        fleet = self.release = Release("fleet")
        archiver = {"replicas": 1, "credentialsSecret": "archiver", "signingKey": {"existingSecret": "archiver-key"}}
        put_secret("kafka", {"client": "from-a-secret"})
        client, secrets = {"kafka": {"existingSecret": "kafka"}}, {"client.id": "client"}
        fleet.upgrade(
            kafka={"brokers": [start_kafka()], "config": {"socket.timeout.ms": 30000}, "secretSettings": secrets},
            trustedKeys=public_keys(),
            agent={"credentialsSecret": ""} | client,
            archiver=archiver | client | {"flags": {"flush-interval": "2s"}},
        )
        fleet.wait_ready("agent")
        fleet.wait_ready("archiver")
        assert "kafka" in fleet.doctor()
        self.wait_archived(self.emit("fleet", 2000))
        assert "auditsink_archiver_lag_messages{" in fetch(ARCHIVER_PORT, "/metrics")
        fleet.uninstall()
        counts = plain_counts(self.store.download("fleet"), "fleet")
        assert counts["found"] == counts["different"] == 2000, counts
        fleet.verify()

    def a_log_that_only_root_can_read_needs_the_opt_in(self) -> None:
        log = Path("/var/log/kubernetes/audit/audit.log")
        log.parent.mkdir(parents=True)
        log.touch(mode=0o600)
        event = {"kind": "Event", "apiVersion": "audit.k8s.io/v1"}
        with_object = event | {"verb": "patch", "requestURI": "/CANARY", "objectRef": {"resource": "pods"}}
        without_object = event | {"verb": "get", "requestURI": "/metrics?note=CANARY"}
        log.write_text(f"{json.dumps(with_object)}\n{json.dumps(without_object)}\n")
        release = Release("control-plane")
        release.upgrade(policy={"pipeline": "kubernetes-audit.yaml"}, agent={"hostFolders": [str(log.parent)]})
        wait_until("the log to be found unreadable", lambda: release.metric("unreadable_sources") == 1)
        release.upgrade(agent={"runAsRoot": True})
        wait_until("the log to be read", lambda: release.metric("admitted_total") == 2)
        release.uninstall()
        rows = release.query("select verb, coalesce(path, 'none') as path from kubernetes_audit_v1 order by verb")
        assert rows == [{"verb": "get", "path": "/metrics"}, {"verb": "patch", "path": "none"}], rows
        release.verify(self.store.download("control-plane"))

    def no_content_is_anywhere(self) -> None:
        self.assert_no_content_in(WORK / "download")
        self.assert_no_content_in(STATE)
        for table in WORK.glob("download/*/tables/*"):
            rows = f"read_parquet('{table}/*/*.parquet', union_by_name = true)"
            leaks = f"count(*) filter (r::varchar like '%{CANARY.decode()}%')"
            [counts] = duckdb(f"select count(*) as checked, {leaks} as leaks from {rows} r")
            assert counts["checked"] > counts["leaks"] == 0, (table, counts)
        assert any(WORK.glob("download/direct/tables/auditsink_rejections")), "no rejection was checked"
        for path, lines in self.logs.read().items():
            assert not any(CANARY.decode() in line for line in lines), path
            if Path(path).parent.name in ("agent", "archiver"):
                # A force-deleted agent can still hold the state when its successor first starts, and exits.
                logged = lines[:-1] if lines and lines[-1].startswith("error: another auditsink") else lines
                assert all(line.startswith("{") and json.loads(line) for line in logged), f"{path} is not JSON"

    def assert_no_content_in(self, folder: Path) -> None:
        files = [path for path in folder.rglob("*") if path.is_file()]
        assert files
        assert not [path for path in files if CANARY in path.read_bytes()]


STEPS = (
    Scenario.the_api_server_accepts_the_manifests,
    Scenario.the_agent_starts_without_privileges,
    Scenario.doctor_finds_no_problem_and_no_needless_right,
    Scenario.a_pod_prints_100000_records_through_rotation_and_is_deleted,
    Scenario.fifty_jobs_a_crash_loop_and_a_forger_come_and_go,
    Scenario.a_rollout_leaves_the_node_covered,
    Scenario.the_agents_pod_is_force_deleted,
    Scenario.the_agent_is_killed,
    Scenario.an_upgrade_changes_the_policy_without_a_restart,
    Scenario.the_key_is_rotated_without_a_restart,
    Scenario.the_agent_stays_live_through_a_store_outage,
    Scenario.the_nodes_state_is_wiped_with_rows_in_its_spool,
    Scenario.the_jobs_run_under_their_own_identities,
    Scenario.the_collector_imports_each_task_and_ledger_row_once,
    Scenario.the_first_key_is_retired,
    Scenario.verify_checks_the_last_heads,
    Scenario.the_compact_job_rolls_up_the_day,
    Scenario.every_record_is_there_once_or_in_a_hole_that_the_test_made,
    Scenario.verify_passes_on_the_bucket_and_on_a_copy,
    Scenario.fleet_mode_archives_through_kafka,
    Scenario.a_log_that_only_root_can_read_needs_the_opt_in,
    Scenario.no_content_is_anywhere,
)


def main() -> int:
    """Each step builds on those before it, so the first failure ends the run."""
    scenario = Scenario()
    for passed, step in enumerate(STEPS):
        name, began = step.__name__.replace("_", " "), time.monotonic()
        try:
            step(scenario)
        except Exception:
            traceback.print_exc()
            print(kubectl("default", "get", "pods", "--all-namespaces"))
            print(kubectl("auditsink", "get", "events", "--field-selector=type=Warning,reason!=MissingClusterDNS"))
            logs = scenario.logs.read()
            (WORK / "pod-logs.json").write_text(json.dumps(logs, indent=1))
            for path, lines in logs.items():
                print(path, *lines[-8:], sep="\n  ")
            print(f"FAILED  {name}\n{passed} passed, 1 failed, {len(STEPS) - passed - 1} skipped")
            return 1
        print(f"ok      {name} ({time.monotonic() - began:.0f} s)")
    print(f"{len(STEPS)} passed, 0 failed")
    return 0


if __name__ == "__main__":
    sys.exit(main())
