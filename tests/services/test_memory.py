"""The agent's memory, as the kernel counts it."""

import json
import re
from pathlib import Path

from rig.process import eventually
from rig.site import Node, Site
from rig.traffic import Container, Emitter

SOURCES = 12


def test_long_strings_that_are_parsed_take_no_memory_for_each_source(site: Site, tmp_path: Path) -> None:
    schemas = tmp_path / "schemas"
    schemas.mkdir()
    node = Node(site)
    line = json.dumps({"body": json.dumps({"n": 1, "note": "a" * (7 << 20)})})
    sources = []
    for number in range(SOURCES):
        schema = {
            "name": f"t{number}.v1",
            "purpose": "A test.",
            "parse": [{"key": "body", "format": "json"}],
            "fields": {"n": {"from": ["body", "n"], "type": "int", "why": "A test."}},
        }
        (schemas / f"t{number}.v1.yaml").write_text(json.dumps(schema))
        sources.append({"pods": {"namespace": f"t{number}"}, "admit": [f"t{number}.v1"]})
        Container(node.pod_logs, site.traffic, Emitter(f"t{number}", "api", "api")).print(line)
    node.pipeline = site.approve("long", sources, schemas)

    agent = node.start()
    eventually("a row from each source", lambda: len(site.rows("t*_v1", "n")) == SOURCES)

    status = Path(f"/proc/{agent.process.pid}/status").read_text()
    [heap_kib] = re.findall(r"RssAnon:\s+(\d+)", status)
    # The binary's own pages take up to 30 of the agent's 96 MiB.
    assert int(heap_kib) < 66 << 10
