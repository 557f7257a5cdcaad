"""Nothing that happens to the terminal, or to the process's limits, loses a call."""

import contextlib
import os
import signal
import subprocess

import anyio
import pytest

from ihbench_async.simulator import Fault, Settings, serve
from tests.support import SAMPLES, command_line, ihbench, until

pytestmark = pytest.mark.anyio


def finished_rows(runner):
    path = runner.path("results")
    return path.read_bytes().count(b"\n") if path.exists() else 0


async def test_a_run_goes_on_while_nobody_reads_its_output(runner, sim):
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writer, b"x" * 512)
    os.set_blocking(writer, True)
    command = command_line(*runner.command(sim))
    async with await anyio.open_process(command, stdout=writer, stderr=writer) as process:
        os.close(writer)
        await until(lambda: finished_rows(runner) == SAMPLES)
        with open(reader, "rb") as pipe:  # noqa: ASYNC230
            shown = await anyio.to_thread.run_sync(pipe.read)
    assert (process.returncode, b"5 of 5 rows" in shown) == (0, True)


async def test_a_run_outlives_its_reader_and_a_hangup(runner):
    reader, writer = os.pipe()
    os.close(reader)
    async with serve(Settings(reply_s=0.2)) as sim:
        command = command_line(*runner.command(sim))
        async with await anyio.open_process(command, stdout=writer, stderr=writer) as process:
            os.close(writer)
            await until(lambda: sim.calls)
            process.send_signal(signal.SIGHUP)
    assert (process.returncode, finished_rows(runner)) == (0, SAMPLES)
    assert (runner.output / "report.html").exists()


async def test_a_run_starts_with_no_terminal_and_few_open_files(runner, sim):
    script = 'ulimit -n 48; exec "$@" >&- 2>&-'
    model = {"session": "sample", "max_workers": 60}
    command = command_line(*runner.command(sim, model=model), "--epochs", 12)
    await anyio.run_process(["sh", "-c", script, "sh", *command])
    assert {row["attempts"] for row in runner.responses} == {1}
    assert finished_rows(runner) == 60


async def test_ctrl_c_while_the_modules_load_is_no_crash(runner, sim):
    env = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    command = command_line(*runner.command(sim))
    async with await anyio.open_process(command, stdout=subprocess.DEVNULL, env=env) as process:
        shown = b""
        while b"typer" not in shown:
            shown += await process.stderr.receive()
        process.send_signal(signal.SIGINT)
        shown = b"".join([piece async for piece in process.stderr])
    assert (process.returncode, b"Traceback" in shown) == (130, False)


@pytest.mark.parametrize("format", ["table", "csv", "json", "markdown"])
async def test_control_characters_in_data_reach_no_terminal(runner, sim, dataset, format):
    path = dataset / "conversations.jsonl"
    path.write_text(path.read_text().replace("Testing", "\\u001b[2J\\u009b"))
    sim.inject(Fault.CONTEXT_OVERFLOW)
    await runner(sim)
    done = await ihbench("summarize", runner.output, "--format", format)
    assert "2J" in done.stdout
    assert not {"\x1b", "\x9b"} & set(done.stdout)


async def test_any_name_is_printed_whatever_the_consoles_encoding(runner, sim):
    await runner(sim, model={"name": "模型"})
    done = await ihbench(
        "summarize", runner.output, env=os.environ | {"PYTHONIOENCODING": "cp1252"}
    )
    assert (done.returncode, "模型" in done.stdout) == (0, True)
