"""A Kafka-protocol broker, topics on it, and a link to it that can be cut."""

import os
import secrets
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewPartitions, NewTopic

from rig import tool
from rig.net import LOOPBACK, free_port, is_listening
from rig.process import Daemon, eventually

PATIENCE = 30


@contextmanager
def run_broker(folder: Path) -> Iterator[str]:
    """Yields the bootstrap addresses: those in $AUDITSINK_TEST_BROKERS, or else a new tansu's."""
    if given := os.environ.get("AUDITSINK_TEST_BROKERS"):
        yield given
        return
    port = free_port()
    urls = [f"--{name}-url=tcp://{LOOPBACK}:{port}" for name in ("listener", "advertised-listener")]
    command = [tool("tansu/bin/tansu"), "broker", *urls, "--storage-engine=memory://tansu/"]
    with Daemon(command, {"HOME": str(folder), "RUST_LOG": "error"}, folder / "tansu.log") as broker:
        broker.until("tansu to listen", lambda: is_listening(port))
        yield f"{LOOPBACK}:{port}"


class Topic:
    def __init__(self, brokers: str, partitions: int) -> None:
        self.brokers, self.name = brokers, f"audit-{secrets.token_hex(6)}"
        self._admin = AdminClient({"bootstrap.servers": brokers})
        self._create(partitions)

    def _create(self, partitions: int) -> None:
        self._admin.create_topics([NewTopic(self.name, partitions, 1)])[self.name].result(PATIENCE)
        eventually("the topic", lambda: self.partitions() == partitions)

    def flags(self, link: "Link | None" = None) -> list[object]:
        return ["--kafka", link.brokers if link else self.brokers, "--kafka-topic", self.name]

    def partitions(self) -> int:
        return len(self._admin.list_topics(self.name, timeout=PATIENCE).topics[self.name].partitions)

    def addresses(self) -> list[tuple[str, int]]:
        return [(str(each.host), each.port) for each in self._admin.list_topics(timeout=PATIENCE).brokers.values()]

    def grow(self, partitions: int) -> None:
        self._admin.create_partitions([NewPartitions(self.name, partitions)])[self.name].result(PATIENCE)
        eventually("the new partitions", lambda: self.partitions() == partitions)

    def empty(self) -> None:
        partitions = self.partitions()
        self._admin.delete_topics([self.name])[self.name].result(PATIENCE)
        eventually("the topic to go", lambda: self.name not in self._admin.list_topics(timeout=PATIENCE).topics)
        self._create(partitions)

    def send(self, partition: int, *values: bytes) -> None:
        producer = Producer({"bootstrap.servers": self.brokers})
        for value in values:
            producer.produce(self.name, value, partition=partition)
        assert producer.flush(PATIENCE) == 0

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
