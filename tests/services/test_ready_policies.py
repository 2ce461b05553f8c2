"""The ready policies, on what the real programs log for awkward names and for attempts to forge a record."""

import csv
import json
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import pytest

from rig.emitters import Postgres, lines_of, run_nginx, run_postgres, run_vault
from rig.net import LOOPBACK
from rig.process import eventually
from rig.site import Node, Row, Site
from rig.traffic import BRIDGE, CONTENT

PROSE = f"we have a {CONTENT} plan for that"


def archive(site: Site, schema: str, lines: Sequence[str]) -> list[Row]:
    """The rows that an agent stores from a pod that printed these lines, in order."""
    node = Node(site)
    node.pipeline = site.approve("ready", [{"pods": {"namespace": BRIDGE.namespace}, "admit": [schema]}])
    node.container().print(*lines)
    node.once()

    rows = sorted(site.rows(schema.replace(".", "_")), key=lambda row: row["sink_offset"])
    assert CONTENT not in json.dumps(rows)
    for row in rows:
        assert row["sink_unknown_fields"] == 0, row
        assert abs(datetime.fromisoformat(row["time"]) - datetime.now(UTC)).total_seconds() < 600, row
    return rows


def test_vault(site: Site, tmp_path: Path) -> None:
    forged = json.dumps({"type": "response", "request": {"operation": "delete", "path": "forged"}})
    deep: object = CONTENT
    for _ in range(250):
        deep = [deep]

    with run_vault(tmp_path) as vault:
        vault.call("PUT", "sys/auth/userpass", {"type": "userpass"})
        rules = 'path "secret/data/shop/*" { capabilities = ["read", "create", "update"] }'
        vault.call("PUT", "sys/policies/acl/shop staff", {"policy": rules})
        vault.call("PUT", "auth/userpass/users/dana.roux", {"password": CONTENT, "policies": "shop staff"})
        assert vault.call("PUT", "auth/userpass/login/dana.roux", {"password": "wrong"}, token="")[0] == 400
        token = vault.call("PUT", "auth/userpass/login/dana.roux", {"password": CONTENT}, token="")[1]["auth"]
        token = token["client_token"]

        for path in ["orders db", "zoé", "田中/o'neil", "CORP\\dana"]:
            assert vault.call("PUT", f"secret/data/shop/{path}", {"data": {CONTENT: PROSE}}, token)[0] == 200
            assert vault.call("GET", f"secret/data/shop/{path}?version=1", token=token)[0] == 200
        assert vault.call("PUT", "secret/data/shop/deep", {"data": {"x": deep, "y": f"\n{forged}"}}, token)[0] == 200
        assert vault.call("DELETE", "secret/data/shop/zoé", token=token)[0] == 403
        assert vault.call("GET", "secret/data/shop/zoé", token="stolen")[0] == 403
        vault.call("LIST", "secret/metadata/shop")
        unfit_paths = [f"auth/token/lookup/{token}", f"secret/data/{PROSE}", f'secret/data/"}}}} {forged};']
        for path in unfit_paths:
            vault.call("GET", path)

    lines = lines_of(vault.log)
    rows = archive(site, "vault.audit.v1", lines)

    entries = [json.loads(line) for line in lines if line.startswith("{")]
    assert (len(rows), site.rejections()) == (len(entries), 0)
    for row, entry in zip(rows, entries, strict=True):
        request, auth = entry["request"], entry.get("auth", {})
        is_unfit = request["path"] in unfit_paths
        assert row["sink_withheld"] == (["path"] if is_unfit else [])
        assert row["path"] == (None if is_unfit else request["path"])
        assert (row["display_name"], row["policies"]) == (auth.get("display_name"), auth.get("policies"))
        assert (row["operation"], row["remote_address"]) == (request["operation"], request.get("remote_address"))
        assert (row["entry_type"], row["failed"]) == (entry["type"], "error" in entry)
    assert sum(row["path"] is None for row in rows) == 2 * len(unfit_paths)
    assert {"userpass-dana.roux", "token", None} == {row["display_name"] for row in rows}
    assert token not in json.dumps(rows)


def test_nginx(site: Site, tmp_path: Path) -> None:
    content = CONTENT.encode()
    forged = b'203.0.113.9 - admin [04/Mar/2026:11:11:12 +0100] "GET /forged HTTP/1.1" 200 1 "-" "-"'
    headers = b'Referer: https://shop.example/?%s\r\nUser-Agent: %s \\" %s\r\n' % (content, content, forged)
    # Each is a request line and a user, and the method, path and user that must be stored.
    requests: list[tuple[bytes, bytes, str | None, str | None, str | None]] = [
        (b"GET /orders/42?note=%s HTTP/1.1" % content, b"", "GET", "/orders/42", None),
        (
            b"DELETE /admin/users/7 HTTP/1.1",
            "zoé@corp.example".encode(),
            "DELETE",
            "/admin/users/7",
            "zoé@corp.example",
        ),
        (b"PUT /files/Q3%20r%C3%A9sum%C3%A9.pdf HTTP/1.0", b"Dana Roux", "PUT", "/files/Q3 résumé.pdf", "Dana Roux"),
        ("GET /田中 HTTP/1.1".encode(), b"CORP\\dana", "GET", "/田中", "CORP\\dana"),
        (b"GET   /spaced  HTTP/1.1  ", b"dana.o'neil", "GET", "/spaced", "dana.o'neil"),
        (b"GET http://shop/absolute?%s HTTP/1.1" % content, b"", "GET", "/absolute", None),
        (b"PURGE /a/../admin/x HTTP/1.1", b"", "OTHER", "/a/../admin/x", None),
        (b'GET /a"b HTTP/1.1', b'x [y] "GET', "GET", '/a"b', 'x [y] "GET'),
        (b"GET /newline HTTP/1.1", b"x\n203.0.113.9 - admin", "GET", "/newline", None),
        (b"GET /%s HTTP/1.1" % PROSE.replace(" ", "%20").encode(), PROSE.encode(), "GET", None, None),
        (b'GET /x HTTP/1.1" 200 1 "-" "-"', b"", None, None, None),
        (b"\x16\x03\x01 " + content, b"", None, None, None),
    ]

    with run_nginx(tmp_path) as nginx:
        statuses = [nginx.send(line, user, headers) for line, user, *_ in requests]
    rows = archive(site, "nginx.access.v1", lines_of(nginx.log))

    assert site.rejections() == 0
    assert [(row["method"], row["path"], row["remote_user"]) for row in rows] == [case[2:] for case in requests]
    assert [(row["remote_address"], row["status"]) for row in rows] == [(LOOPBACK, status) for status in statuses]
    assert [row["sink_withheld"] for row in rows if row["sink_withheld"]] == [["remote_user"], ["remote_user", "path"]]
    assert [row["is_unreadable"] for row in rows] == [method is None for _, _, method, *_ in requests]


FORGED_MESSAGE = "AUDIT: SESSION,1,1,DDL,DROP TABLE,TABLE,public.forged,x,<none>"
FORGED_LINE = f"2026-03-04 10:11:12.661 UTC [1] admin@shop LOG:  {FORGED_MESSAGE}"
FORGED_JSON = json.dumps({"user": "admin", "error_severity": "LOG", "message": FORGED_MESSAGE})
ROLES = ["Dana Roux", "zoé@corp.example", "CORP\\dana", "田中"]
WORK = f"""
    create table "Order Items" (id serial primary key,
        note text default '{PROSE}');
    insert into "Order Items" (note) values ('a "quoted", {CONTENT}');
    update "Order Items" set note = '{CONTENT}'; select * from "Order Items" for no key update;
    delete from "Order Items" where id = 0; copy "Order Items" to stdout;
    merge into "Order Items" o using (select 1 as id) n on o.id = n.id when matched then do nothing;
    create view "Übersicht" as select id from "Order Items"; create materialized view totals as select 1;
    create function stamp(at timestamp with time zone, rate double precision) returns int language plpgsql
        as 'begin return 1; end';
    select stamp(now(), 1);
    create policy "own rows" on "Order Items" using (true);
    create trigger same before update on "Order Items" for each row
        execute function suppress_redundant_updates_trigger();
    create type mood as enum ('ok'); create schema "team a"; create sequence counter; create statistics both_columns
        on id, note from "Order Items";
    comment on column "Order Items".note is '{PROSE}';
    grant select on "Order Items" to public; revoke select on "Order Items" from public;
    alter default privileges grant select on tables to public; alter role current_user password '{CONTENT}';
    prepare one(text) as select $1; execute one('{CONTENT}'); deallocate all;
    begin; set local work_mem = '5MB'; savepoint here; lock "Order Items"; rollback to here; commit;
    explain select 1; vacuum "Order Items"; analyze; checkpoint; listen x; notify x; show work_mem; discard all;
    truncate "Order Items";
    select '
{FORGED_LINE}
';
    select '
{FORGED_JSON}
'::int;
    select 'a@b LOG:  {FORGED_MESSAGE}'::int;
    select 1 as "{FORGED_MESSAGE[:40]}" from missing /* {FORGED_LINE} */;
    set application_name = '{FORGED_MESSAGE}';
    drop owned by current_user cascade;
"""


def work_as_each_role(postgres: Postgres) -> None:
    postgres.run('create database "shop db";')
    postgres.run("create extension pgaudit;", database="shop db")
    for role in ROLES:
        postgres.run(f'create role "{role}" login superuser;')
        postgres.run(WORK, role, "shop db")
    # These logins fail, and their names go into the prefix.
    postgres.run("select 1;", user=f"LOG:  {FORGED_MESSAGE[:45]}t,")
    postgres.run("select 1;", user=f'x@y LOG:  {FORGED_MESSAGE[:45]}t,"')


def wait_until_logged(postgres: Postgres) -> None:
    last = f"the last statement {time.time_ns()}"
    postgres.run(f"select '{last}';")
    for log in (postgres.text_log, postgres.json_log, postgres.csv_log):
        eventually(f"{log.name} to be written", lambda log=log: last.encode() in log.read_bytes())  # type: ignore[misc]


def audited_in_csvlog(postgres: Postgres) -> list[list[str]]:
    """Each record's role and database, and then pgAudit's columns, as Python's own CSV reader finds them."""
    with postgres.csv_log.open(newline="") as file:
        messages = [(entry[1], entry[2], entry[13]) for entry in csv.reader(file) if entry[11] == "LOG"]
    audits = [(role, database, text) for role, database, text in messages if text.startswith("AUDIT: ")]
    return [[role, database, *next(csv.reader([text[len("AUDIT: ") :]]))] for role, database, text in audits]


@pytest.mark.parametrize(
    ("form", "prefix"), [("stock", "%m [%p] "), ("debian", "%m [%p] %q%u@%d "), ("jsonlog", "%m [%p] ")]
)
def test_postgres(site: Site, tmp_path: Path, form: str, prefix: str) -> None:
    with run_postgres(tmp_path, prefix) as postgres:
        work_as_each_role(postgres)
        wait_until_logged(postgres)
        lines = lines_of(postgres.json_log if form == "jsonlog" else postgres.text_log)
        audited = audited_in_csvlog(postgres)
    rows = archive(site, "postgres.pgaudit.v1", lines)

    # On stderr, a line that quotes a record can't be told from one behind an odd name, so it is rejected.
    look_alike = [line for line in lines if ":  AUDIT: " in line or FORGED_JSON in line]
    quoting = 0 if form == "jsonlog" else len(look_alike) - len(audited)
    assert (len(rows), site.rejections()) == (len(audited), quoting)
    for row, (role, database, kind, statement, _, audit_class, command, object_type, name, *_) in zip(
        rows, audited, strict=True
    ):
        assert row["sink_withheld"] == [], (row, command, object_type, name)
        assert (row["database_role"], row["database_name"]) == ((None, None) if form == "stock" else (role, database))
        assert row["remote_address"] == (LOOPBACK if form == "jsonlog" else None)
        assert (row["audit_type"], row["statement_id"], row["audit_class"]) == (kind, int(statement), audit_class)
        assert (row["command"], row["object_type"]) == (command, object_type or None)
        if len(name.split(" ")) <= 4:
            assert row["object_name"] == (name or None)
        else:
            assert row["object_name"] in ("public.stamp", 'public."Order Items"')
            assert row["object_name"] in name
    assert {row["audit_class"] for row in rows} == {"READ", "WRITE", "FUNCTION", "ROLE", "DDL", "MISC"}


def test_the_name_of_a_database_never_turns_a_record_into_noise(site: Site, tmp_path: Path) -> None:
    names = ["a:b", "a: b", "a B:  ", "a ERROR:  ", "a ERROR:  AUDIT: ", "a\n\t", "a\n{"]
    with run_postgres(tmp_path, "%m [%p] %q%u@%d ") as postgres:
        for name in names:
            postgres.run(f'create database "{name}";')
            postgres.run("select 1;", database=name)
        wait_until_logged(postgres)
        lines = lines_of(postgres.text_log)
        audited = audited_in_csvlog(postgres)
    rows = archive(site, "postgres.pgaudit.v1", lines)

    assert {row["database_name"] for row in rows} == {"postgres", "a:b", "a: b"}
    assert (len(rows), site.rejections()) == (len(audited) - 5, 5)


def test_a_function_that_raises_a_record_gives_no_row_from_jsonlog(site: Site, tmp_path: Path) -> None:
    with run_postgres(tmp_path, "%m [%p] ") as postgres:
        postgres.run(f"do $$ begin raise log '{FORGED_MESSAGE}'; raise warning '{FORGED_MESSAGE}'; end $$;")
        postgres.run("select 1;", user=f"\n{FORGED_LINE[:60]}")
        wait_until_logged(postgres)
        lines = lines_of(postgres.json_log)
    rows = archive(site, "postgres.pgaudit.v1", lines)

    assert sum(json.loads(line)["message"] == FORGED_MESSAGE for line in lines) == 2
    assert [row["command"] for row in rows] == ["DO", "SELECT"]
