"""Runs the commands of docs/your-agent.md as they are written."""

import os
import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import anyio
import pytest

from ihbench_async import summarize

PAGE = Path(__file__).parents[1] / "docs" / "your-agent.md"


@pytest.mark.anyio
async def test_from_one_file_to_a_gate(sim):
    blocks = re.findall(r"(?ms)^```(\w+)\n(.*?)^```", PAGE.read_text(encoding="utf-8"))
    Path("agent.py").write_text(blocks[0][1])
    script = "".join(code for language, code in blocks if language == "sh")
    script = script.replace("ihbench simulate --port 8765 &", "")
    script = script.replace("http://127.0.0.1:8765", sim.url)
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = await anyio.run_process(["sh", "-ec", script], env=os.environ | path, check=False)
    assert done.returncode == 0, done.stderr.decode()
    assert "improved" in done.stdout.decode().lower()
    before, after = (summarize(f"runs/{name}")["reply"] for name in ("before", "after"))
    assert before.by_type["filler"].rq_pass_rate.value < 0.2
    assert after.by_type["filler"].rq_pass_rate.value > 0.6
    assert len(sim.calls) == 3 * 2 * 36
    for name in ("floor.xml", "gate.xml"):
        report = ElementTree.parse(name)
        assert report.findall(".//testcase")
        assert not report.findall(".//failure")
