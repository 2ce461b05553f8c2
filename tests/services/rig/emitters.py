"""Real Vault, PostgreSQL and nginx servers on loopback, and the lines that they log."""

import base64
import json
import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import quote

from rig import tool
from rig.net import LOOPBACK, free_port, is_listening
from rig.process import Daemon

ROOT_TOKEN = "not-a-real-token"


def lines_of(log: Path) -> list[str]:
    """Bytes that are not UTF-8 survive, as they would in a pod's log."""
    return log.read_bytes().decode(errors="surrogateescape").split("\n")[:-1]


class Vault:
    def __init__(self, port: int, log: Path) -> None:
        self.port, self.log = port, log

    def call(self, method: str, path: str, body: object = None, token: str = ROOT_TOKEN) -> tuple[int, Any]:
        """The reply's status and its JSON."""
        connection = HTTPConnection(LOOPBACK, self.port, timeout=30)
        text = None if body is None else json.dumps(body)
        connection.request(method, f"/v1/{quote(path, safe='/?=')}", text, {"X-Vault-Token": token} if token else {})
        reply = connection.getresponse()
        return reply.status, json.loads(reply.read() or "null")


@contextmanager
def run_vault(folder: Path) -> Iterator[Vault]:
    """A development server, with an audit device that writes to stdout among its own messages."""
    vault = Vault(free_port(), folder / "vault.log")
    flags = ["-dev", "-dev-no-store-token", f"-dev-root-token-id={ROOT_TOKEN}"]
    command = [tool("vault/bin/vault"), "server", *flags, f"-dev-listen-address={LOOPBACK}:{vault.port}"]
    with Daemon(command, {"HOME": str(folder), "PATH": os.environ["PATH"]}, vault.log) as server:
        server.until_it_says("Development mode should NOT be used")
        vault.call("PUT", "sys/audit/file", {"type": "file", "options": {"file_path": "stdout"}})
        yield vault


class Nginx:
    def __init__(self, port: int, log: Path) -> None:
        self.port, self.log = port, log

    def send(self, request_line: bytes, user: bytes = b"", headers: bytes = b"") -> int:
        """Sends these bytes as they are, and returns the status."""
        if user:
            headers += b"Authorization: Basic %s\r\n" % base64.b64encode(user + b":x")
        with socket.create_connection((LOOPBACK, self.port), timeout=30) as connection:
            connection.sendall(request_line + b"\r\nHost: shop\r\nConnection: close\r\n" + headers + b"\r\n")
            return int(connection.makefile("rb").read().split()[1])


@contextmanager
def run_nginx(folder: Path) -> Iterator[Nginx]:
    nginx = Nginx(free_port(), folder / "access.log")
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid {folder}/nginx.pid; events {{}}
        http {{
            access_log {nginx.log} combined;
            {" ".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)}
            server {{
                listen {LOOPBACK}:{nginx.port};
                location /admin/ {{ return 403; }}
                location / {{ return 200 ok; }}
            }}
        }}""")
    command = ["/usr/sbin/nginx", "-p", folder, "-e", "stderr", "-c", folder / "nginx.conf"]
    with Daemon(command, {"TZ": "Asia/Kathmandu"}, folder / "nginx.log") as server:
        server.until("nginx to listen", lambda: is_listening(nginx.port))
        yield nginx
        server.stop()


class Postgres:
    def __init__(self, programs: Path, port: int, data: Path) -> None:
        self.programs, self.port = programs, port
        self.text_log, self.json_log, self.csv_log = (data / f"log/server.{kind}" for kind in ("log", "json", "csv"))

    def run(self, script: str, user: str = "postgres", database: str = "postgres") -> None:
        """Goes on after a statement that fails, and after a login that does."""
        env = {"PGHOST": LOOPBACK, "PGPORT": str(self.port), "PGUSER": user, "PGDATABASE": database}
        command = [str(self.programs / "psql"), "--no-psqlrc", "--quiet"]
        subprocess.run(command, env=env | {"PGCLIENTENCODING": "UTF8"}, input=script.encode(), capture_output=True)


@contextmanager
def run_postgres(folder: Path, line_prefix: str) -> Iterator[Postgres]:
    """A server that audits everything, and writes each message as text, as JSON and as CSV."""
    programs = max(Path("/usr/lib/postgresql").glob("*/lib/pgaudit.so")).parents[1] / "bin"
    # PostgreSQL refuses to run as root, and its own user can't enter the test's folder.
    is_root = os.geteuid() == 0
    as_its_user = ["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups"] if is_root else []

    with tempfile.TemporaryDirectory() as data:
        if is_root:
            shutil.chown(data, "postgres")
        flags = ["--auth=trust", "--encoding=UTF8", "--locale=C", "--username=postgres", "--no-sync"]
        subprocess.run([*as_its_user, programs / "initdb", *flags, data], cwd=data, check=True, capture_output=True)

        postgres = Postgres(programs, free_port(), Path(data))
        settings = {
            "listen_addresses": LOOPBACK,
            "port": postgres.port,
            "unix_socket_directories": "",
            "fsync": "off",
            "shared_preload_libraries": "pgaudit",
            "pgaudit.log": "all",
            "pgaudit.log_relation": "on",
            "pgaudit.log_parameter": "on",
            "pgaudit.log_catalog": "off",
            "logging_collector": "on",
            "log_destination": "stderr,jsonlog,csvlog",
            "log_filename": "server.log",
            "log_line_prefix": line_prefix,
            "log_timezone": "Europe/Paris",
        }
        options = [f"--{name}={value}" for name, value in settings.items()]
        command = [*as_its_user, programs / "postgres", "-D", data, *options]
        with Daemon(command, {"PATH": os.environ["PATH"]}, folder / "postgres.log") as server:
            log = postgres.text_log
            server.until("PostgreSQL to start", lambda: log.exists() and "ready to accept" in log.read_text())
            try:
                yield postgres
            finally:
                server.stop()
