"""The servers around the chart, all on the cluster's own loopback. They end with the cluster."""

import json
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from string import Template
from urllib.parse import parse_qs, unquote, urlsplit

from node import HERE, ROOT, SERVICES, WORK, Json, attempt, environment, fetch, put_secret, run, wait_until

BIN = SERVICES / "bin"
PASSWORD = "test-password"
AWS = {
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9000",
    "AWS_ALLOW_HTTP": "true",
    "AWS_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def credentials(role: str) -> dict[str, str]:
    return {"AWS_ACCESS_KEY_ID": role, "AWS_SECRET_ACCESS_KEY": PASSWORD}


class Store:
    """MinIO with one locking bucket, and a user and a Secret for each role of the AWS module, under its policies."""

    def __init__(self, *prefixes: str) -> None:
        self.start()
        self.client("mb", "--with-lock", "store/audit")
        policies = ROOT / "deploy/terraform/aws/policies"
        for role, rights in json.loads((policies / "roles.json").read_text()).items():
            statements = []
            for text in (Template((policies / f"{right}.json").read_text()) for right in rights):
                for prefix in prefixes:
                    policy = text.substitute(bucket="arn:aws:s3:::audit", archive=f"arn:aws:s3:::audit/{prefix}")
                    statements += json.loads(policy)["Statement"]
            (WORK / "role.json").write_text(json.dumps({"Version": "2012-10-17", "Statement": statements}))
            self.client("admin", "user", "add", "store", role, PASSWORD)
            self.client("admin", "policy", "create", "store", role, "role.json")
            self.client("admin", "policy", "attach", "store", role, "--user", role)
            put_secret(role, credentials(role))

    def start(self) -> None:
        settings = {"MINIO_ROOT_USER": "admin", "MINIO_ROOT_PASSWORD": PASSWORD}
        settings |= dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
        command = [str(BIN / "minio"), "server", "minio", "--quiet", "--address", "127.0.0.1:9000"]
        with (WORK / "minio.log").open("a") as log:
            self.server = subprocess.Popen(command, env=environment(settings), stdout=log, stderr=log)
        wait_until("MinIO", lambda: fetch(9000, "/minio/health/cluster"))

    def kill(self) -> None:
        self.server.kill()
        self.server.wait()

    def client(self, *arguments: str | Path) -> str:
        return run(BIN / "mc", *arguments, env={"MC_HOST_store": f"http://admin:{PASSWORD}@127.0.0.1:9000"})

    def download(self, prefix: str) -> Path:
        folder = WORK / "download" / prefix
        shutil.rmtree(folder, ignore_errors=True)
        self.client("mirror", "--quiet", f"store/audit/{prefix}", folder)
        return folder


def duckdb(sql: str) -> list[Json]:
    return list(json.loads(run(BIN / "duckdb", "-json", "-c", sql)))


class Kagent(BaseHTTPRequestHandler):
    """Knows the sessions context/1 and up, in the shape of kagent 0.9. It has forgotten context/0."""

    asked: list[str]

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        context, user = unquote(url.path.split("/")[3]), parse_qs(url.query)["user_id"][0]
        number = int(context.removeprefix("context/"))
        self.asked.append(context)
        data: object = {"session": {"id": context, "user_id": user, "name": "CANARY"}, "events": [{"data": "CANARY"}]}
        if url.path.endswith("/tasks"):
            task = {"id": f"task-{number}", "contextId": context, "status": {"state": "completed"}}
            usage = {"kagent_user_id": user, "kagent_usage_metadata": {"totalTokenCount": 100 * number}}
            data = [task | {"metadata": usage, "history": [{"parts": [{"text": "CANARY"}]}]}]
        self.send_response(200 if number else 404)
        self.end_headers()
        self.wfile.write(json.dumps({"error": not number, "message": "CANARY", "data": data}, indent=1).encode())

    def log_message(self, *_: object) -> None:
        pass


def start_kagent() -> str:
    Kagent.asked = []
    server = ThreadingHTTPServer(("127.0.0.1", 0), Kagent)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


LEDGER = """
create table bridge_appservice_transactions as select '70551' as transaction_id, sha256('body') as body_sha256;
create table bridge_delegations as select
  encode(sha256(n::text::bytea), 'hex') as job_id, '$asked-' || n as matrix_event_id,
  '@agent-docs:corp.example' as ghost_mxid, 'delivered' as state, 'completed' as error_code, 1 as lease_generation,
  1 as attempt_count, '' as a2a_message_id, 'task-' || n as a2a_task_id, 'context/' || n as a2a_context_id,
  now() as created_at, now() as updated_at, now() as terminal_at, '' as matrix_reply_event_id,
  '' as matrix_placeholder_event_id, '' as matrix_edit_event_id, '70551' as appservice_transaction_id,
  'CANARY' as prompt, 'CANARY' as payload, 'CANARY' as result_text
from generate_series(0, 2) n;
"""


def start_ledger() -> dict[str, str]:
    """PostgreSQL with three jobs. It refuses to run as root, so namespaces give root another number and name."""
    as_user = ["unshare", "--map-user=1000", "--map-group=1000"]
    (WORK / "passwd").write_text("postgres:x:1000:1000::/:/bin/sh\n")
    named = ["unshare", "--mount", "sh", "-c", 'mount --bind passwd /etc/passwd && exec "$@"', "sh", *as_user]
    run(*named, BIN / "initdb", "--no-sync", "--auth=trust", "--pgdata=ledger")
    run(*named, BIN / "pg_ctl", "start", "--pgdata=ledger", "--log=ledger.log", "--options=-h 127.0.0.1 -k ''")
    settings = {"PGHOST": "127.0.0.1", "PGUSER": "postgres", "PGDATABASE": "postgres"}
    wait_until("PostgreSQL", lambda: attempt(BIN / "pg_isready", env=settings).returncode == 0)
    run(BIN / "psql", "--set=ON_ERROR_STOP=1", stdin=LEDGER, env=settings)
    return settings


def start_kafka() -> str:
    command = [sys.executable, str(HERE / "kafka.py"), str(SERVICES / "lib/librdkafka.so")]
    server = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    assert server.stdout
    return str(server.stdout.readline()).strip()
