"""Small servers on loopback."""

import re
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from email.utils import formatdate
from functools import cache
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

LOOPBACK = "127.0.0.1"


def _bound() -> socket.socket:
    holder = socket.socket()
    holder.bind((LOOPBACK, 0))
    return holder


_never_listening = cache(_bound)


def free_port() -> int:
    with _bound() as holder:
        return int(holder.getsockname()[1])


def dead_endpoint() -> str:
    """Refuses every connection. This process holds the port, so nothing else can come to listen there."""
    return f"http://{LOOPBACK}:{_never_listening().getsockname()[1]}"


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


@dataclass
class Request:
    method: str
    target: str
    headers: dict[str, str]  # Names are in lower case, here and in a reply.
    body: bytes

    @property
    def path(self) -> str:
        return urlsplit(self.target).path

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(urlsplit(self.target).query, keep_blank_values=True))


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request: socket.socket | tuple[bytes, socket.socket], client_address: object) -> None:
        # Tests kill clients in mid-request.
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


@contextmanager
def serve_http(answer: Callable[[Request], Reply | None]) -> Iterator[int]:
    """Yields the port. Where `answer` gives None, the connection is closed without a reply."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def exchange(self) -> None:
            headers = {name.lower(): value for name, value in self.headers.items()}
            length = int(headers.get("content-length", 0))
            request = Request(self.command, self.path, headers, self.rfile.read(length))
            if "transfer-encoding" in headers:
                self.send_error(411)
            elif len(request.body) == length and (reply := answer(request)):
                self.send_response_only(reply.status)
                usual = {"date": formatdate(usegmt=True), "content-length": str(len(reply.body))}
                for name, value in (usual | reply.headers).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(reply.body)
            else:
                self.close_connection = True

        do_DELETE = do_GET = do_HEAD = do_PATCH = do_POST = do_PUT = exchange

    with _Server((LOOPBACK, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def metrics(address: str, *names: str) -> list[float]:
    """For each of auditsink's metrics, its sum over its labels, all from one scrape."""
    with closing(HTTPConnection(address, timeout=30)) as connection:
        connection.request("GET", "/metrics")
        text = connection.getresponse().read().decode()
    return [sum(map(float, re.findall(rf"^auditsink_{name}(?:{{.*}})? (\S+)$", text, re.MULTILINE))) for name in names]


def metric(address: str, name: str) -> float:
    return metrics(address, name)[0]


def free_address() -> str:
    return f"{LOOPBACK}:{free_port()}"
