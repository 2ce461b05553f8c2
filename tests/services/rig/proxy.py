"""An HTTP proxy in front of a bucket, which notes each request and fails the ones that a test picks."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import timedelta
from email.utils import formatdate
from enum import Enum, auto
from http.client import HTTPConnection

from rig.net import LOOPBACK, Reply, Request, serve_http


class Loss(Enum):
    REQUEST = auto()  # The store never sees it.
    REPLY = auto()  # The store carries it out, and the client never hears.


# A reply here is sent in place of the store's, and the store never sees the request.
Fault = Loss | Reply | None


class Proxy:
    def __init__(self, upstream: int) -> None:
        self.upstream = upstream
        self.url = ""
        self.requests: list[Request] = []
        self.date_shift = timedelta()
        self._pick: Callable[[Request], Fault] = lambda _: None

    @contextmanager
    def faults(self, pick: Callable[[Request], Fault]) -> Iterator[None]:
        before, self._pick = self._pick, pick
        try:
            yield
        finally:
            self._pick = before

    def answer(self, request: Request) -> Reply | None:
        fault = self._pick(request)
        reply = fault if isinstance(fault, Reply) else None if fault is Loss.REQUEST else self._forward(request)
        self.requests.append(replace(request, body=b""))
        if reply is None or fault is Loss.REPLY:
            return None
        date = formatdate(time.time() + self.date_shift.total_seconds(), usegmt=True)
        return replace(reply, headers=reply.headers | {"date": date})

    def _forward(self, request: Request) -> Reply:
        with closing(HTTPConnection(LOOPBACK, self.upstream, timeout=60)) as connection:
            # The signature covers the Host header, so it goes on unchanged.
            connection.request(request.method, request.target, request.body or None, request.headers)
            reply = connection.getresponse()
            headers = {name.lower(): value for name, value in reply.getheaders()}
            headers.pop("transfer-encoding", None)
            return Reply(reply.status, reply.read(), headers)


@contextmanager
def proxy_to(upstream: int) -> Iterator[Proxy]:
    proxy = Proxy(upstream)
    with serve_http(proxy.answer) as port:
        proxy.url = f"http://{LOOPBACK}:{port}"
        yield proxy
