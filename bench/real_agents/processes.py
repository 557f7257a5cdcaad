"""Runs this package's servers, each in a process of its own."""

import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.real_agents.models import NO_TELEMETRY

START_TIMEOUT_S = 300
# One thread for Whisper leaves a core to the caller's clock.
SETTINGS = {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1"}


@contextmanager
def server(python: Path, module: str, flags: list[str], log: Path) -> Iterator[str]:
    """Yields the server's address, once it takes connections."""
    port = free_port()
    command = [python, "-m", f"bench.real_agents.{module}", "--port", str(port), *flags]
    environment = os.environ | NO_TELEMETRY | SETTINGS | {"no_proxy": "127.0.0.1"}
    with (
        log.open("w") as output,
        subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        ) as process,
    ):
        try:
            deadline = time.monotonic() + START_TIMEOUT_S
            while not _listens(port):
                if process.poll() is not None:
                    raise SystemExit(f"{module} ended with status {process.returncode}. See {log}.")
                if time.monotonic() > deadline:
                    raise SystemExit(f"{module} did not start in {START_TIMEOUT_S} s. See {log}.")
                time.sleep(0.2)
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()  # it holds nothing worth saving


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _listens(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
