"""The kinds of pod log that the benchmarks read, and the DuckDB statement that does the same job on each."""

import gzip
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from e2e.bench import Bench, Facts
from rig.site import REJECTIONS
from rig.traffic import BRIDGE, DELEGATIONS, Container, Emitter, Traffic, cri, docker

Record = dict[str, Any]
PODS = 8


def compact(record: Record) -> str:
    return json.dumps(record, separators=(",", ":"))


def short(traffic: Traffic) -> str:
    return (
        '{"log_stream":"audit","audit_schema":"fgentic.appservice_transaction.v1",'
        f'"transaction_id":"{traffic.random.getrandbits(30)}","outcome":"rejected"}}'
    )


def shuffled(traffic: Traffic) -> str:
    members = traffic.delegation()[1:-1].split(",")  # No value has a comma.
    traffic.random.shuffle(members)
    return f"{{{','.join(members)}}}"


def spaced(traffic: Traffic) -> str:
    return traffic.delegation().replace(',"', ', "').replace('":', '": ')


def next_version(traffic: Traffic) -> str:
    return traffic.delegation().replace("fgentic.delegation.v1", "fgentic.delegation.v2")


def escaped_diagnostic(traffic: Traffic) -> str:
    """A request body and a stack trace, quoted inside a JSON string."""
    body = json.dumps({"messages": [{"role": "user", "content": traffic.words(12)}], "audit_schema": "quoted"})
    trace = "".join(f'\n\tat call{depth}("C:\\agent\\step.go")' for depth in range(traffic.random.randint(1, 6)))
    return compact({"time": traffic.now(), "level": "ERROR", "msg": "call failed", "err": body + trace})


def _postgres(traffic: Traffic, logger: str, own: Record) -> str:
    now, bits = traffic.now(), traffic.random.getrandbits
    session = {
        "log_time": f"{now[:10]} {now[11:23]} UTC",
        "user_name": f"service_{bits(3)}",
        "database_name": "platform",
        "process_id": str(bits(15)),
        "connection_from": f"10.4.0.{bits(7)}:{bits(15)}",
        "session_id": f"{traffic.nanoseconds // 10**9:x}.{bits(10):x}",
        "transaction_id": str(bits(24)),
        "error_severity": "LOG",
        "backend_type": "client backend",
    }
    header = {"level": "info", "ts": now, "logger": logger, "msg": "record", "logging_pod": "platform-pg-1"}
    return compact(header | {"record": session | own})


def pgaudit(traffic: Traffic) -> str:
    bits = traffic.random.getrandbits
    audit = {
        "audit_type": "SESSION",
        "statement_id": str(bits(8)),
        "substatement_id": "1",
        "class": "DDL",
        "command": traffic.random.choice(["CREATE TABLE", "ALTER TABLE", "DROP TABLE"]),
        "object_type": "TABLE",
        "object_name": f"public.shard_{bits(10)}",
        "statement": "<not logged>",
        "parameter": "<not logged>",
    }
    return _postgres(traffic, "pgaudit", {"audit": audit})


def postgres_message(traffic: Traffic) -> str:
    return _postgres(traffic, "postgres", {"message": traffic.words(15)})


def _gateway(traffic: Traffic, own: Record) -> str:
    bits = traffic.random.getrandbits
    request = {
        "level": "info",
        "time": traffic.now(),
        "scope": "request",
        "listener": "default",
        "route": "agentgateway-system/llm",
        "src.addr": f"10.4.1.{bits(7)}:{bits(15)}",
        "http.method": "POST",
        "http.path": "/v1/chat/completions",
        "http.status": 200,
        "trace.id": traffic.digest()[:32],
    }
    return compact(request | own | {"duration": f"{bits(12)}ms"})


def model_call(traffic: Traffic) -> str:
    bits = traffic.random.getrandbits
    call = {
        "protocol": "llm",
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "acme",
        "gen_ai.request.model": f"acme/model-{bits(2)}",
        "gen_ai.usage.input_tokens": bits(13),
        "gen_ai.usage.output_tokens": bits(10),
    }
    return _gateway(traffic, call)


def plain_request(traffic: Traffic) -> str:
    return _gateway(traffic, {"protocol": "http"})


@dataclass(frozen=True)
class Shape:
    record: Callable[[Traffic], str] = Traffic.delegation
    share: float = 1  # Of the lines, how many are records.
    noise: Callable[[Traffic], str] = Traffic.diagnostic
    emitter: Emitter = BRIDGE
    table: str = DELEGATIONS
    is_docker: bool = False
    is_gzipped: bool = False
    # For DuckDB: text that every record holds, the condition on a parsed record `r`, and the keys to leave out.
    needle: str = "fgentic.delegation.v1"
    condition: str = "r.log_stream = 'audit' and r.audit_schema = 'fgentic.delegation.v1'"
    ignored: Sequence[str] = ("level", "msg")
    # For a log that is not plain JSON: the schema that admits it, and DuckDB's query over the `text` of `lines`.
    schema: str | None = None
    extraction: str | None = None
    # If DuckDB's CSV reader can cut the log's lines, which is quicker: its options. `lines` then has its columns.
    csv_options: str | None = None

    def line(self, traffic: Traffic) -> tuple[str, bool]:
        is_record = traffic.random.random() < self.share
        return (self.record if is_record else self.noise)(traffic), is_record

    def duckdb_statement(self, pod_logs: Path, output: Path) -> str:
        """DuckDB's job is the smaller one: it joins no split lines, checks no values and keeps no positions."""

        def structure(record: Record) -> Record:
            kinds = {bool: "boolean", int: "bigint", str: "varchar"}
            kept = {key: value for key, value in record.items() if key not in self.ignored}
            return {key: structure(v) if isinstance(v, dict) else kinds[type(v)] for key, v in kept.items()}

        text = "line ->> 'log'" if self.is_docker else "substring(line, instr(line, ' F ') + 3)"
        query = self.extraction
        if query is None:
            keys = json.dumps(structure(json.loads(self.record(Traffic(0)))))
            parsed = f"select from_json(text, '{keys}') as r from lines"
            query = f"select unnest(r, recursive := true) from ({parsed}) where {self.condition}"

        lines = f"""
            select {text} as text
            from read_csv('{pod_logs}/*/*/*', columns = {{'line': 'varchar'}}, auto_detect = false,
                          delim = e'\\x1f', quote = '', escape = '', ignore_errors = true)
            where contains(line, '{self.needle}')"""
        if self.csv_options is not None:
            lines = f"""
                from read_csv('{pod_logs}/*/*/*', auto_detect = false, header = false, ignore_errors = true,
                              {self.csv_options})"""
        return f"""
            copy (
                with lines as ({lines})
                {query}
            ) to '{output}' (format parquet, compression zstd)"""


MAIN = {"dense": Shape(), "mixed": Shape(share=0.1), "sparse": Shape(share=0.001)}
OTHERS = {
    "short": Shape(
        short,
        table="fgentic_appservice_transaction_v1",
        needle="fgentic.appservice_transaction.v1",
        condition="r.log_stream = 'audit' and r.audit_schema = 'fgentic.appservice_transaction.v1'",
    ),
    "shuffled": Shape(shuffled),
    "spaced": Shape(spaced),
    "pgaudit": Shape(
        pgaudit,
        share=0.5,
        noise=postgres_message,
        emitter=Emitter("postgres", "platform-pg", "postgres"),
        table="cnpg_pgaudit_v1",
        needle="pgaudit",
        condition="r.logger = 'pgaudit' and r.msg = 'record' and r.record.audit.class in ('DDL', 'ROLE')",
        ignored=("level", "ts", "process_id", "connection_from", "transaction_id", "error_severity", "backend_type"),
    ),
    "gateway": Shape(
        model_call,
        share=0.5,
        noise=plain_request,
        emitter=Emitter("agentgateway-system", "agentgateway-proxy", "agentgateway"),
        table="agentgateway_llm_v1",
        needle='"llm"',
        condition="r.scope = 'request' and r.protocol = 'llm'",
        ignored=("level", "listener", "src.addr", "trace.id"),
    ),
    "escapes": Shape(share=0.1, noise=escaped_diagnostic),
    "gzip": Shape(share=0.1, is_gzipped=True),
    "docker": Shape(share=0.1, is_docker=True),
    "rejections": Shape(next_version, table=REJECTIONS),
}


@dataclass(frozen=True)
class Logs:
    root: Path
    shape: Shape
    size: int  # Before compression.
    records: int

    def warm(self) -> None:
        for file in self.root.glob("*/*/*"):
            file.read_bytes()


def write_logs(bench: Bench, name: str, shape: Shape, size: int, pods: int = PODS, files: int = 1) -> Logs:
    """`size` bytes in all, in `files` files for each pod."""

    def generate(folder: Path) -> Facts:
        traffic, frame, total, records = Traffic(bench.seed), docker if shape.is_docker else cri, 0, 0
        for _ in range(pods):
            container = Container(folder / "pods", traffic, shape.emitter)
            for number in range(files):
                data = bytearray()
                while len(data) < size / pods / files:
                    line, is_record = shape.line(traffic)
                    data += frame(traffic.now(), line)
                    records += is_record
                total += len(data)
                container.append(bytes(data))
                if shape.is_gzipped:
                    rotated = container.rotate()
                    Path(f"{rotated}.gz").write_bytes(gzip.compress(data, 6))
                    rotated.unlink()
                elif number < files - 1:
                    container.rotate()
        return {"size": total, "records": records}

    folder, facts = bench.cached(f"{name}-{size}b-{pods}x{files}", generate)
    return Logs(folder / "pods", shape, facts["size"], facts["records"])
