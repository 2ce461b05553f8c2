"""Agents and archivers around one topic."""

from dataclasses import dataclass

from rig.kafka import Link, Topic
from rig.process import Daemon, eventually
from rig.site import Node, Site


def partitions_of(archiver: Daemon) -> set[int]:
    """Those that it holds, by its own log."""
    moves = ("taking a partition", "leaving a partition")
    last = {entry["partition"]: entry["message"] for entry in archiver.entries() if entry["message"] in moves}
    return {partition for partition, move in last.items() if move == moves[0]}


@dataclass
class Fleet:
    site: Site
    topic: Topic
    link: Link | None = None  # Where there is one, the broker is reached through it.

    def node(self, name: str = "node-a") -> Node:
        node = Node(self.site, name)
        node.destination = self.topic.flags(self.link)
        return node

    def publish(self, name: str = "node-a") -> list[str]:
        node = self.node(name)
        events = node.container().delegate(50)
        node.once()
        return events

    def archiver_arguments(self, name: str = "archiver") -> list[object]:
        return ["archiver", *self.site.archiver_flags(name), *self.topic.flags(self.link)]

    def archive(self, name: str = "archiver") -> None:
        self.site.run(*self.archiver_arguments(name), "--once")

    def start_archiver(self, name: str, *flags: object, flush: str = "500ms") -> Daemon:
        return self.site.start(*self.archiver_arguments(name), "--flush-interval", flush, *flags)

    def own_group(self, name: str) -> list[object]:
        """Flags that put an archiver in a group by itself, so that it works on every partition."""
        settings = self.site.root / f"{name}.properties"
        settings.write_text(f"group.id={self.topic.name}-{name}\n")
        return ["--kafka-config", settings]

    def wait_until_shared(self, *archivers: Daemon) -> None:
        def is_shared() -> bool:
            shares = [partitions_of(archiver) for archiver in archivers]
            return all(shares) and sorted(each for share in shares for each in share) == [*range(count)]

        count = self.topic.partitions()
        eventually("the archivers to share the partitions", is_shared)

    def start_pair(self) -> tuple[Daemon, Daemon]:
        """Two archivers of one group. The first holds the partition of the topic's first message."""
        one, other = (self.start_archiver(name) for name in ("one", "other"))
        self.wait_until_shared(one, other)
        return (one, other) if self.topic.messages()[0][0] in partitions_of(one) else (other, one)
