"""Other engines, given the definitions that `tables` prints, answer as `query` does."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

import duckdb
import pytest

from rig.net import LOOPBACK
from rig.site import GAPS, REJECTIONS, Node, Site, write_days
from rig.traffic import DELEGATIONS, LEDGER

Answer = list[tuple[object, ...]]
QUESTIONS = [
    f"select matrix_event_id, a2a_attempted, duration_ms, canceled_by, terminal_reason, sink_offset from {DELEGATIONS}",
    f"select matrix_event_id, time, sink_time, sink_withheld, sink_unknown_fields from {DELEGATIONS}",
    f"select cast(sink_day as string) as day, sink_node, count(*) as n from {DELEGATIONS} group by 1, 2",
    f"select d.ghost, l.to_state, count(*) as n from {DELEGATIONS} d join {LEDGER} l "
    "on d.matrix_event_id = l.matrix_event_id group by 1, 2",
    f"select reason, sum(count) as n from {REJECTIONS} group by 1",
]


@pytest.fixture
def archive(site: Site) -> None:
    """Two policies, compacted days, a late arrival, withheld fields and a rejection."""
    write_days(site, [5, 4])
    site.maintain("compact")
    site.approve(retention_days=120)
    node, traffic = Node(site), site.traffic
    traffic.go_to(datetime.now(UTC) - timedelta(days=4))
    container = node.container()
    container.delegate(10)
    container.print(
        traffic.delegation().replace('"media_out":0', f'"prompt":"{traffic.words(3)}","extra":1,"media_out":-1'),
        traffic.delegation().replace("delegation.v1", "delegation.v9"),
    )
    node.once()


def comparable(value: object) -> object:
    if isinstance(value, str) and re.match(r"\d{4}-\d\d-\d\dT", value):
        value = datetime.fromisoformat(value)
    return value.astimezone(UTC).isoformat() if isinstance(value, datetime) else value


def assert_same_answers(site: Site, ask: Callable[[str], Answer]) -> None:
    def canonical(answer: Answer) -> list[str]:
        return sorted(repr([comparable(value) for value in row]) for row in answer)

    for sql in QUESTIONS:
        expected = [tuple(row.values()) for row in site.query(sql)]
        assert expected
        assert canonical(ask(sql)) == canonical(expected), sql
    assert ask(f"select count(*) from {GAPS}") == [(0,)], "a table with no objects is still defined"


@pytest.mark.usefixtures("archive")
def test_duckdb_agrees_with_query(site: Site) -> None:
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        database.execute(site.read("tables", "--engine", "duckdb").stdout)
        assert_same_answers(site, lambda sql: database.execute(sql).fetchall())


@pytest.mark.spark
@pytest.mark.usefixtures("archive")
def test_spark_agrees_with_query(site: Site, monkeypatch: pytest.MonkeyPatch) -> None:
    from pyspark.sql import SparkSession

    monkeypatch.chdir(site.root)
    monkeypatch.setenv("SPARK_LOCAL_IP", LOOPBACK)
    settings = {"spark.ui.enabled": "false", "spark.driver.host": LOOPBACK, "spark.sql.shuffle.partitions": "2"}
    with SparkSession.builder.master("local[1]").config(map=settings).getOrCreate() as spark:
        for statement in re.split(r";$", site.read("tables", "--engine", "spark").stdout, flags=re.MULTILINE):
            if statement.strip():
                spark.sql(statement)
        assert_same_answers(site, lambda sql: [tuple(row) for row in spark.sql(sql).collect()])
