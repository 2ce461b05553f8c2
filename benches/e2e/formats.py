"""Logs in each format that a schema can declare, and the DuckDB query that extracts the same values from each.

Each query is the quickest of its kind that was found. None checks a value or decodes an escape.
"""

import json
from collections.abc import Collection
from dataclasses import replace

from e2e.shapes import Shape, compact
from rig.traffic import Traffic

MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
BROWSER = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/131.0.0.0 Safari/537.36"


def _user(traffic: Traffic) -> str:
    return f"{traffic.random.choice(['dana', 'noor', 'zoé', 'ilse'])}{traffic.random.getrandbits(9)}@corp.example"


def _address(traffic: Traffic) -> str:
    return f"10.4.{traffic.random.getrandbits(4)}.{traffic.random.getrandbits(8)}"


def _action(traffic: Traffic) -> str:
    return traffic.random.choice(["sell", "sell", "refund", "cancel"])


def logfmt(traffic: Traffic) -> str:
    return (
        f'time={traffic.now()} level=info msg="{traffic.words(5)}" audit=sale user={_user(traffic)} '
        f"address={_address(traffic)} action={_action(traffic)} order={traffic.uuid()} "
        f"cents={traffic.random.getrandbits(16)}"
    )


def csv(traffic: Traffic) -> str:
    return (
        f"{traffic.now()},sale,{_user(traffic)},{_address(traffic)},{_action(traffic)},{traffic.uuid()},"
        f'{traffic.random.getrandbits(16)},"{traffic.words(3)}, {traffic.words(3)}"'
    )


def prefixed(traffic: Traffic) -> str:
    bits, now = traffic.random.getrandbits, traffic.now()
    lines = [{"sku": f"sku-{bits(12)}", "note": traffic.words(2)} for _ in range(1 + bits(2))]
    url = f"https://shop{bits(2)}.example/orders/{bits(14)}?session={traffic.digest()[:24]}"
    return f"{now} INFO @cee: " + compact(
        {"time": now, "audit": "sale", "user": _user(traffic), "url": url, "lines": lines}
    )


def access(traffic: Traffic) -> str:
    bits, now = traffic.random.getrandbits, traffic.now()
    time = f"{now[8:10]}/{MONTHS[int(now[5:7]) - 1]}/{now[:4]}:{now[11:19]} +0000"
    user = f"user{bits(9)}" if bits(1) else "-"
    request = f"{traffic.random.choice(['GET', 'GET', 'POST'])} /api/orders/{bits(14)}?page={bits(4)} HTTP/1.1"
    status = traffic.random.choice([200, 200, 200, 304, 404])
    return f'{_address(traffic)} - {user} [{time}] "{request}" {status} {bits(14)} "https://shop.example/" "{BROWSER}"'


def _audit_message(traffic: Traffic) -> str:
    bits = traffic.random.getrandbits
    kind = traffic.random.choice(["READ,SELECT", "READ,SELECT", "WRITE,UPDATE", "DDL,ALTER TABLE"])
    statement = f"select id, note from orders where note = '{traffic.words(8)}'"
    return f'AUDIT: SESSION,{bits(10)},1,{kind},TABLE,public.shard_{bits(8)},"{statement}",<not logged>'


def postgres_text(traffic: Traffic) -> str:
    now, process = traffic.now(), traffic.random.getrandbits(15)
    return f"{now[:10]} {now[11:23]} UTC [{process}] {_user(traffic)}@shop LOG:  {_audit_message(traffic)}"


def postgres_json(traffic: Traffic) -> str:
    bits, now = traffic.random.getrandbits, traffic.now()
    entry = {
        "timestamp": f"{now[:10]} {now[11:23]} UTC",
        "user": _user(traffic),
        "dbname": "shop",
        "pid": bits(15),
        "remote_host": _address(traffic),
        "remote_port": bits(15),
        "session_id": f"{traffic.nanoseconds // 10**9:x}.{bits(10):x}",
        "line_num": bits(8),
        "error_severity": "LOG",
        "message": _audit_message(traffic),
        "backend_type": "client backend",
    }
    return json.dumps(entry, separators=(",", ":"), ensure_ascii=False)


def keycloak(traffic: Traffic) -> str:
    now, thread = traffic.now(), traffic.random.getrandbits(5)
    return (
        f"{now[:10]} {now[11:19]},{now[20:23]} INFO  [org.keycloak.events] (executor-thread-{thread}) "
        f'type="LOGIN", realmId="5f0c2d1e-7a34-4b89-9c60-e1d2f3a4b5c6", realmName="corp", clientId="shop", '
        f'userId="{traffic.uuid()}", sessionId="{traffic.uuid()}", ipAddress="{_address(traffic)}", '
        f'auth_method="openid-connect", redirect_uri="https://shop.example/callback", username="{_user(traffic)}"'
    )


def _between(start: str, end: str) -> str:
    return f"split_part(split_part(text, '{start}', 2), '{end}', 1)"


def _quoted_pairs(*keys: str) -> str:
    return ", ".join(f"""{_between(f' {key}="', '"')} as {key}""" for key in keys)


def _columns(*names: str, numbers: Collection[str]) -> str:
    types = {name: "bigint" if name in numbers else "varchar" for name in names}
    return f"columns = {types}"


AUDIT_COLUMNS = (
    "m[1] as kind, m[2]::bigint as id, m[3]::bigint as sub, m[4] as class, m[5] as command, m[6] as type, m[7] as name"
)
JSONLOG_KEYS = {"pid": "bigint"} | dict.fromkeys(
    ["timestamp", "user", "dbname", "remote_host", "session_id", "error_severity", "message"], "varchar"
)
SALE_KEYS = {
    "time": "timestamp",
    "audit": "varchar",
    "user": "varchar",
    "url": "varchar",
    "lines": [{"sku": "varchar"}],
}

FORMATS = {
    "pairs": Shape(
        logfmt,
        table="sale_pairs_v1",
        schema="sale.pairs.v1",
        needle="audit=sale",
        extraction=f"""
            select {_between("time=", " ")}::timestamp as time, {_between(" user=", " ")} as user,
                {_between(" address=", " ")} as address, {_between(" action=", " ")} as action,
                {_between(" order=", " ")} as id, {_between(" cents=", " ")}::bigint as cents
            from lines""",
    ),
    "csv": Shape(
        csv,
        table="sale_csv_v1",
        schema="sale.csv.v1",
        csv_options=_columns("start", "kind", "user", "address", "action", "id", "cents", "msg", numbers={"cents"}),
        extraction="""
            select substring(start, instr(start, ' F ') + 3)::timestamp as time, user, address, action, id, cents
            from lines where kind = 'sale'""",
    ),
    "prefixed": Shape(
        prefixed,
        table="sale_prefixed_v1",
        schema="sale.prefixed.v1",
        needle='"sale"',
        extraction=f"""
            select r.time, r.user, split_part(r.url, '/', 3) as host,
                split_part(substring(r.url, instr(r.url[9:], '/') + 8), '?', 1) as path,
                [l.sku for l in r.lines] as items
            from (select from_json(substring(text, instr(text, '{{')), '{json.dumps(SALE_KEYS)}') as r from lines)
            where r.audit = 'sale'""",
    ),
    "nginx": Shape(
        access,
        table="nginx_access_v1",
        schema="nginx.access.v1",
        needle='] "',
        extraction=r"""
            select strptime(g.time, '%d/%b/%Y:%H:%M:%S %z') as time, g.address, nullif(g.user, '-') as user, g.method,
                g.path, g.protocol, g.status::bigint as status, g.bytes::bigint as bytes
            from (select regexp_extract(text,
                '^(\S+) - (\S+) \[([^\]]+)\] "(\S+) ([^ ?]+)(?:\?\S*)? ([^"]+)" (\d+) (\d+) ',
                ['address', 'user', 'time', 'method', 'path', 'protocol', 'status', 'bytes']) as g from lines)""",
    ),
    "postgres-text": Shape(
        postgres_text,
        table="postgres_pgaudit_v1",
        schema="postgres.pgaudit.v1",
        needle="LOG:  AUDIT: ",
        extraction=rf"""
            select g.time::timestamp as time, g.pid::bigint as pid, g.user, g.db, {AUDIT_COLUMNS}
            from (select regexp_extract(text, '^(\S+ \S+) \S+ \[(\d+)\] (\S+)@([^@ ]+) LOG:  ',
                ['time', 'pid', 'user', 'db']) as g,
                string_split(split_part(text, 'AUDIT: ', 2), ',') as m from lines)""",
    ),
    "postgres-json": Shape(
        postgres_json,
        table="postgres_pgaudit_v1",
        schema="postgres.pgaudit.v1",
        needle='"AUDIT: ',
        extraction=f"""
            select r.timestamp[:23]::timestamp as time, r.user, r.dbname, r.pid, r.remote_host, r.session_id,
                {AUDIT_COLUMNS}
            from (select r, string_split(r.message[8:], ',') as m
                from (select from_json(text, '{json.dumps(JSONLOG_KEYS)}') as r from lines)
                where r.error_severity = 'LOG')""",
    ),
    "keycloak": Shape(
        keycloak,
        table="keycloak_event_v1",
        schema="keycloak.event.v1",
        needle="[org.keycloak.events]",
        extraction=f"""
            select replace(text[:23], ',', '.')::timestamp as time,
                {_quoted_pairs("type", "realmId", "realmName", "clientId", "userId")},
                {_quoted_pairs("sessionId", "ipAddress", "username", "error")}
            from lines""",
    ),
}

# The same logs, which DuckDB cuts at their spaces and commas in place of matching a pattern. That is quicker, and takes
# any line that has enough of those for a record.
FORMATS["nginx-split"] = replace(
    FORMATS["nginx"],
    csv_options="delim = ' ', "
    + _columns(
        *("read", "stream", "tag", "address", "identity", "user", "time", "zone", "request"),
        *("status", "bytes", "referrer", "agent"),
        numbers={"status", "bytes"},
    ),
    extraction="""
            select strptime(time || zone, '[%d/%b/%Y:%H:%M:%S%z]') as time, address, nullif(user, '-') as user,
                r[1] as method, split_part(r[2], '?', 1) as path, r[3] as protocol, status, bytes
            from (select *, string_split(request, ' ') as r from lines)""",
)
FORMATS["postgres-text-split"] = replace(
    FORMATS["postgres-text"],
    csv_options=_columns(
        "start", "id", "sub", "class", "command", "type", "name", "sql", "parameters", numbers={"id", "sub"}
    ),
    extraction="""
            select (w[4] || ' ' || w[5])::timestamp as time, w[7][2:-2]::bigint as pid, w[8][:-length(db) - 2] as user,
                db, w[12] as kind, id, sub, class, command, type, name
            from (select *, split_part(w[8], '@', -1) as db
                from (select *, string_split(start, ' ') as w from lines))""",
)
