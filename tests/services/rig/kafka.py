"""A Kafka-protocol broker, topics on it, and a link to it that can be cut."""

import os
import secrets
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Self

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from rig import tool
from rig.net import LOOPBACK, free_port, is_listening
from rig.process import Daemon, eventually

PATIENCE = 30
PARTITIONS = 4  # What the mock cluster gives every topic.


@contextmanager
def _tansu(folder: Path) -> Iterator["Topic"]:
    port = free_port()
    urls = [f"--{name}-url=tcp://{LOOPBACK}:{port}" for name in ("listener", "advertised-listener")]
    command = [tool("tansu/bin/tansu"), "broker", *urls, "--storage-engine=memory://tansu/"]
    with Daemon(command, {"HOME": str(folder), "RUST_LOG": "error"}, folder / "tansu.log") as broker:
        broker.until("tansu to listen", lambda: is_listening(port))
        yield Topic(f"{LOOPBACK}:{port}").create(PARTITIONS)


@contextmanager
def _mock_cluster() -> Iterator["Topic"]:
    with Producer({"test.mock.num.brokers": 3, "log_level": 0}) as owner:
        brokers = owner.list_topics(timeout=PATIENCE).brokers.values()
        topic = Topic(",".join(f"{each.host}:{each.port}" for each in brokers))
        eventually("the topic", lambda: topic.partitions() == PARTITIONS)  # Asking creates it.
        yield topic


def new_topic(folder: Path, broker: str = "tansu") -> AbstractContextManager["Topic"]:
    """On the brokers in $AUDITSINK_TEST_BROKERS, or else on a new `tansu` or librdkafka's `mock` cluster.

    tansu 0.6 ends a silent group member's session but gives its partitions to no other, so takeovers need the mock.
    """
    if given := os.environ.get("AUDITSINK_TEST_BROKERS"):
        return nullcontext(Topic(given).create(PARTITIONS))
    return _tansu(folder) if broker == "tansu" else _mock_cluster()


class Topic:
    def __init__(self, brokers: str) -> None:
        self.brokers, self.name = brokers, f"audit-{secrets.token_hex(6)}"

    def _admin(self) -> AdminClient:
        """A new one each time, because one that outlives its broker never stops calling."""
        return AdminClient({"bootstrap.servers": self.brokers})

    def create(self, partitions: int) -> Self:
        admin = self._admin()
        admin.create_topics([NewTopic(self.name, partitions, 1)])[self.name].result(PATIENCE)
        eventually("the topic", lambda: self.partitions() == partitions)
        return self

    def flags(self, link: "Link | None" = None) -> list[object]:
        return ["--kafka", link.brokers if link else self.brokers, "--kafka-topic", self.name]

    def partitions(self) -> int:
        return len(self._admin().list_topics(self.name, timeout=PATIENCE).topics[self.name].partitions)

    def addresses(self) -> list[tuple[str, int]]:
        return [(str(each.host), each.port) for each in self._admin().list_topics(timeout=PATIENCE).brokers.values()]

    def remake(self, partitions: int, messages: list[tuple[int, bytes]]) -> None:
        admin = self._admin()
        admin.delete_topics([self.name])[self.name].result(PATIENCE)
        eventually("the topic to go", lambda: self.name not in admin.list_topics(timeout=PATIENCE).topics)
        self.create(partitions)
        for partition, value in messages:
            self.send(partition, value)

    def grow(self, partitions: int) -> None:
        """tansu can't add partitions, so the topic is made anew, with each message at its old offset."""
        self.remake(partitions, self.messages())

    def send(self, partition: int, *values: bytes) -> None:
        producer = Producer({"bootstrap.servers": self.brokers})
        for value in values:
            producer.produce(self.name, value, partition=partition)
            assert producer.flush(PATIENCE) == 0  # tansu's high watermark counts a last batch as one message.

    def messages(self) -> list[tuple[int, bytes]]:
        """Everything in the topic, with its partition."""
        settings = {"group.id": secrets.token_hex(6), "enable.auto.commit": False, "fetch.wait.max.ms": 100}
        consumer, found = Consumer({"bootstrap.servers": self.brokers, **settings}), []
        try:
            for number in range(self.partitions()):
                offset, end = consumer.get_watermark_offsets(TopicPartition(self.name, number), timeout=PATIENCE)
                consumer.assign([TopicPartition(self.name, number, offset)])
                while offset < end:
                    message = consumer.poll(PATIENCE)
                    assert message is not None, f"no message at offset {offset} of partition {number}"
                    assert not message.error(), message.error()
                    found.append((number, message.value() or b""))
                    offset = (message.offset() or 0) + 1
        finally:
            consumer.close()
        return found


def _frames(connection: socket.socket) -> Iterator[bytes]:
    with connection.makefile("rb") as stream:
        while len(size := stream.read(4)) == 4:
            yield size + stream.read(int.from_bytes(size))


class Link(ExitStack):
    """A proxy for each broker. Brokers announce their own ports, so it puts its ports in their replies."""

    def __init__(self, topic: Topic) -> None:
        super().__init__()
        self.is_cut = False
        self._open: list[socket.socket] = []
        self._announced: dict[bytes, bytes] = {}
        addresses = []
        for host, port in topic.addresses():
            assert host in (LOOPBACK, "localhost"), f"the broker at {host} is not on loopback"
            listener = self.enter_context(socket.create_server((LOOPBACK, 0)))
            self.callback(listener.shutdown, socket.SHUT_RDWR)
            own = listener.getsockname()[1]
            self._announced[host.encode() + port.to_bytes(4)] = host.encode() + own.to_bytes(4)
            addresses.append(f"{LOOPBACK}:{own}")
            threading.Thread(target=self._accept, args=[listener, port], daemon=True).start()
        self.brokers = ",".join(addresses)
        self.callback(self.cut)

    def cut(self) -> None:
        """Drops every connection, and each new one until `mend`."""
        self.is_cut = True
        while self._open:
            self._hang_up(self._open.pop())

    def mend(self) -> None:
        self.is_cut = False

    @staticmethod
    def _hang_up(connection: socket.socket) -> None:
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
        connection.close()

    def _accept(self, listener: socket.socket, port: int) -> None:
        with suppress(OSError):
            while True:
                client = listener.accept()[0]
                if self.is_cut:
                    client.close()
                    continue
                broker = socket.create_connection((LOOPBACK, port))
                self._open += [client, broker]
                for route in ([client, broker, bytes], [broker, client, self._with_own_ports]):
                    threading.Thread(target=self._relay, args=route, daemon=True).start()

    def _with_own_ports(self, reply: bytes) -> bytes:
        for theirs, ours in self._announced.items():
            reply = reply.replace(theirs, ours)
        return reply

    def _relay(self, source: socket.socket, target: socket.socket, edit: Callable[[bytes], bytes]) -> None:
        with suppress(OSError):
            for frame in _frames(source):
                if self.is_cut:
                    break
                target.sendall(edit(frame))
        self._hang_up(target)
