import re
import socket
import subprocess
import sys

import httpx
import pytest
import typer
from typer.testing import CliRunner

from ihbench_async.cli.commands.simulate import simulate

RUN = "import typer; from ihbench_async.cli.commands.simulate import simulate; typer.run(simulate)"


def invoke(*arguments):
    app = typer.Typer()
    app.command()(simulate)
    return CliRunner().invoke(app, list(arguments))


def test_it_announces_itself_serves_its_stats_and_ends_with_stdin():
    command = [sys.executable, "-c", RUN, "--port", "0", "--exit-with-stdin"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as child:
        line = child.stdout.readline()
        url = re.fullmatch(r"Simulator listening on (http://127\.0\.0\.1:\d+)/v1\n", line)[1]
        with httpx.Client(base_url=url, trust_env=False) as client:
            assert client.post("/v1/chat/completions", json={}).status_code == 401
            assert client.get("/simulator/stats").json()["refusals"] == 1
            assert client.post("/simulator/reset").json()["refusals"] == 0
        assert child.communicate(timeout=30) == ("", None)
    assert child.returncode == 0


def test_a_busy_port_is_a_usage_error():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = invoke("--port", str(taken.getsockname()[1]))
    assert result.exit_code == 2
    assert "Choose another with --port" in result.output


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--agent", "nobody"], "resumes"),
        (["--faults", "throttle,fire"], "hang"),
        (["--quirks", "think-tags,shy"], "unknown quirk 'shy'; choose from no-json-schema"),
        (["--fault-rate", "2"], "between 0 and 1"),
        (["--window-s", "0"], "positive"),
        (["--delivery", "post"], "burst, realtime or realtime-no-flush"),
        (["--stop-s", "-1"], "stop_s must not be negative"),
    ],
)
def test_a_bad_flag_says_what_is_allowed(flags, words):
    result = invoke(*flags)
    assert result.exit_code == 2
    assert words in result.output
