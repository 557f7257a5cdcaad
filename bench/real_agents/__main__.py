"""Starts real voice agents on loopback, calls them, and checks what `ihbench call` finds.

Run nothing else meanwhile: an agent that is short of CPU stops late.
"""

import argparse
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import yaml

from bench.harness import IHBENCH
from bench.real_agents.agents import AGENTS, Agent, behaved_as_known, remembered_as_known
from bench.real_agents.processes import free_port, server
from ihbench_async.store.rows import CutInRow

# Three backchannels and three real interruptions, all early in their conversations, since a
# call ends with its last cut-in.
SAMPLES = [
    "broadband-move_5",
    "clinic-refill_7",
    "parking-permit_11",
    "parking-permit_5",
    "card-dispute_3",
    "flight-rebook_3",
]


@contextmanager
def running(
    agents: list[Agent], python: Path, folder: Path, *, tap: bool
) -> Iterator[tuple[list[Path], list[str]]]:
    """Yields each agent's config file, and the flags for the tap."""
    with ExitStack() as stack:
        print(f"Starting the servers. Their logs are in {folder}.", flush=True)
        services = stack.enter_context(server(python, "services", [], folder / "services.log"))
        llm_url = services_url = f"http://{services}/v1"
        tap_flags = []
        if tap:
            llm_url = f"http://127.0.0.1:{(port := free_port())}/v1"
            tap_flags = [f"--tap-port={port}", f"--tap-upstream={services_url}"]
            tap_flags += ["--transcriber=openai/whisper-tiny"]
        urls = ["--llm-url", llm_url, "--tts-url", services_url]
        configs = []
        for agent in agents:
            log = folder / f"{agent.name}.log"
            address = stack.enter_context(server(python, agent.module, [*urls, *agent.flags], log))
            config = {key: value.format(address=address) for key, value in agent.config.items()}
            configs.append(folder / f"{agent.name}.yaml")
            configs[-1].write_text(yaml.safe_dump({"name": agent.name, "max_workers": 1} | config))
            print(f"{agent.name} is ready. Its config is {configs[-1]}.", flush=True)
        yield configs, tap_flags


def call(config: Path, selection: list[str], folder: Path) -> bool:
    flags = ["--config", config, "--dataset", "sample", "--output-dir", folder, *selection]
    return subprocess.run([*IHBENCH, "call", *flags, "--no-judge", "--overwrite"]).returncode == 0


def report(agents: list[Agent], folder: Path, *, tap: bool) -> bool:
    files = [folder / "calls" / f"{agent.name}.jsonl" for agent in agents]
    if absent := [str(file) for file in files if not file.exists()]:
        raise SystemExit(f"No cut-in was stored in {' or '.join(absent)}.")
    checks = [subprocess.run([*IHBENCH, "summarize", *files]).returncode == 0]
    for agent, file in zip(agents, files, strict=True):
        rows = [CutInRow.model_validate_json(line) for line in file.read_text().splitlines()]
        checks.append(behaved_as_known(agent, rows))
        if tap:
            checks.append(remembered_as_known(agent, folder))
    return all(checks)


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m bench.real_agents",
        description=__doc__,
        epilog="Any other flags go to `ihbench call`, in place of the usual choice of samples.",
        allow_abbrev=False,
    )
    parser.add_argument("project", choices=AGENTS)
    parser.add_argument("--output-dir", type=Path, help="The default is runs/live-PROJECT.")
    parser.add_argument("--serve", action="store_true", help="Place no calls; wait for Ctrl-C.")
    parser.add_argument("--tap", action="store_true", help="Check default Pipecat's memory too.")
    flags, selection = parser.parse_known_args()
    if flags.tap and flags.project != "pipecat":
        parser.error("That server calls its LLM as it starts, before the tap listens.")
    environment = Path(f".venv-{flags.project}")
    if not (environment / "ready").exists():
        parser.error(f"{environment} is not built. Run `make {environment}/ready` first.")
    folder = flags.output_dir or Path(f"runs/live-{flags.project}")
    folder.mkdir(parents=True, exist_ok=True)
    agents = AGENTS[flags.project][: 1 if flags.tap else None]
    selection = selection or [f"--sample={sample}" for sample in SAMPLES]

    with running(agents, environment / "bin" / "python", folder, tap=flags.tap) as (configs, tap):
        if flags.serve:
            signal.pause()
        if not all(call(config, selection + tap, folder) for config in configs):
            raise SystemExit(f"`ihbench call` failed. The agents' logs are in {folder}.")
    return 0 if report(agents, folder, tap=flags.tap) else 1


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers stop too
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
