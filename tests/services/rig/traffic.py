"""Seeded, invented log lines, and the files that a container runtime keeps them in."""

import base64
import json
import random
import time
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

CONTENT = "CONFIDENTIAL"  # In every diagnostic, and so never in anything that auditsink writes.
DELEGATIONS, LEDGER = "fgentic_delegation_v1", "fgentic_delegation_ledger_v1"
LONGEST_CHUNK = 16 << 10
VOCABULARY = ["draft", "the", "merger", "memo", "für", "payroll", "of", "Zürich", "before", "Friday", "契約", "and"]
ENDINGS = [("ok", "task_result", "completed")] * 18 + [
    ("failed", "task_poll", "agent_failed"),
    ("canceled", "task_cancel", "canceled_by_room"),
]


class Emitter(NamedTuple):
    namespace: str
    pod: str
    container: str


BRIDGE = Emitter("bridge", "matrix-a2a-bridge", "bridge")


@lru_cache(maxsize=4)
def _second(seconds: int) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}"


def stamp(nanoseconds: int) -> str:
    seconds, fraction = divmod(nanoseconds, 10**9)
    return f"{_second(seconds)}.{fraction:09}Z"


class Traffic:
    """Lines are built as text, because the benchmarks need millions of them."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.nanoseconds = time.time_ns() - 600 * 10**9
        self.rooms = [self.token("!") for _ in range(400)]
        self.agents = [self._agent(f"helper-{number}") for number in range(16)]

    def _agent(self, name: str) -> str:
        return (
            f'"ghost":"agent-{name}","ghost_mxid":"@agent-{name}:corp.example","agent_path":"/api/a2a/kagent/{name}",'
            f'"agent_version":"sha256:{self.digest()}","agent_contract_sha256":"{self.digest()}",'
            f'"target_fingerprint":"v3:{self.digest()}"'
        )

    def go_to(self, moment: datetime) -> None:
        self.nanoseconds = int(moment.timestamp()) * 10**9

    def now(self) -> str:
        self.nanoseconds += self.random.getrandbits(19)
        return stamp(self.nanoseconds)

    def token(self, sigil: str) -> str:
        return sigil + base64.urlsafe_b64encode(self.random.randbytes(32))[:43].decode()

    def digest(self) -> str:
        return self.random.randbytes(32).hex()

    def uuid(self) -> str:
        digits = self.random.randbytes(15).hex()
        return f"{digits[:8]}-{digits[8:12]}-4{digits[12:15]}-a{digits[15:18]}-{digits[18:]}"

    def words(self, count: int) -> str:
        return " ".join([CONTENT, *self.random.choices(VOCABULARY, k=count)])

    def _header(self, message: str, schema: str) -> str:
        return f'"time":"{self.now()}","level":"INFO","msg":"{message}","log_stream":"audit","audit_schema":"{schema}"'

    def delegation(self, event: str | None = None) -> str:
        pick, bits = self.random.choice, self.random.getrandbits
        sender, took, (outcome, stage, reason) = f"@person{bits(11)}:corp.example", bits(16), pick(ENDINGS)
        return (
            f'{{{self._header("delegation audit", "fgentic.delegation.v1")},"sender_mxid":"{sender}",'
            '"sender_homeserver":"corp.example","sender_origin_kind":"matrix","sender_origin_network":"matrix",'
            f'"matrix_event_id":"{event or self.token("$")}",'
            f'"matrix_origin_server_ts":{self.nanoseconds // 10**6 - took},"room_id":"{pick(self.rooms)}",'
            f'"reply_event_id":"{self.token("$")}",{pick(self.agents)},"a2a_attempted":true,"a2a_user_id":"{sender}",'
            f'"a2a_context_id":"{self.uuid()}","a2a_task_id":"{self.uuid()}","outcome":"{outcome}",'
            f'"terminal_stage":"{stage}","terminal_reason":"{reason}",'
            f'"canceled_by":"{sender if outcome == "canceled" else ""}","media_in":{int(took % 50 == 0)},'
            f'"media_out":0,"media_rejected":0,"a2a_activated_extensions":"","duration_ms":{took},'
            '"dedup_verdict":"accepted","rate_limit_verdict":"allowed","secret_scan_action":"",'
            '"secret_match_count":0,"secret_rule_classes":""}'
        )

    def ledger_step(self, event: str | None = None) -> str:
        state = self.random.choice(["submitted", "reply_pending", "delivered"])
        return (
            f"{{{self._header('delegation ledger transition', 'fgentic.delegation_ledger.v1')},"
            f'"job_id":"{self.digest()}","matrix_event_id":"{event or self.token("$")}","from_state":"pending",'
            f'"to_state":"{state}","lease_generation":{self.random.getrandbits(2)}}}'
        )

    def diagnostic(self) -> str:
        """One in 16 is not JSON, and one in 2,048 is long enough to be split."""
        roll = self.random.getrandbits(11)
        if roll < 128:
            return f"{self.now()} DBG sync finished in {roll} ms: {self.words(6)}"
        text = self.words(5000 if roll == 128 else 4 + roll % 36)
        return (
            f'{{"time":"{self.now()}","level":"WARN","msg":"retrying the agent call",'
            f'"room":"{self.random.choice(self.rooms)}","attempt":{roll % 4},"err":"{text}"}}'
        )


def cri(at: str, line: str) -> bytes:
    text, frames = line.encode(errors="surrogateescape"), b""
    while len(text) > LONGEST_CHUNK:
        frames += b"%s stdout P %s\n" % (at.encode(), text[:LONGEST_CHUNK])
        text = text[LONGEST_CHUNK:]
    return b"%s%s stdout F %s\n" % (frames, at.encode(), text)


def docker(at: str, line: str) -> bytes:
    text = line + "\n"
    pieces = (text[start : start + LONGEST_CHUNK] for start in range(0, len(text), LONGEST_CHUNK))
    frames = ({"log": piece, "stream": "stdout", "time": at} for piece in pieces)
    return "".join(json.dumps(frame, separators=(",", ":"), ensure_ascii=False) + "\n" for frame in frames).encode()


class Container:
    """One container's folder under the kubelet's log root."""

    def __init__(self, pod_logs: Path, traffic: Traffic, emitter: Emitter = BRIDGE) -> None:
        self.traffic, uid = traffic, traffic.uuid()
        self.folder = pod_logs / f"{emitter.namespace}_{emitter.pod}-{uid[:5]}_{uid}" / emitter.container
        self.folder.mkdir(parents=True)
        self.log = self.folder / "0.log"
        self.log.touch()

    def append(self, data: bytes) -> None:
        with self.log.open("ab") as log:
            log.write(data)

    def print(self, *lines: str) -> None:
        self.append(b"".join(cri(self.traffic.now(), line) for line in lines))

    def delegate(self, count: int) -> list[str]:
        """Prints delegation records among diagnostics, and returns their event IDs."""
        events = [self.traffic.token("$") for _ in range(count)]
        self.print(*(line for event in events for line in (self.traffic.diagnostic(), self.traffic.delegation(event))))
        return events

    def rotate(self) -> Path:
        """Renames the log as the kubelet does, and returns where it went."""
        self.traffic.nanoseconds += 10**9
        moment = datetime.fromtimestamp(self.traffic.nanoseconds // 10**9, UTC)
        rotated = self.log.rename(f"{self.log}.{moment:%Y%m%d-%H%M%S}")
        self.log.touch()
        return rotated
