"""Faults and kills must change nothing: no row lost, none doubled, no score moved."""

import json
import random
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from bench.harness import (
    IHBENCH,
    Server,
    fresh_folder,
    measure,
    note,
    our_command,
    rows,
    shape,
    simulator,
    target,
)

FAULT_RATE = 0.2
ROW_FIELDS = {
    "responses": ("sample_id", "epoch", "response", "ending"),
    "results": ("sample_id", "epoch", "tf_win_score", "tf_choice", "rq_pass", "rq_assessments"),
}
SCORES = ("n", "tf_win_rate", "rq_pass_rate", "rq_avg_score", "by_type", "by_depth")


@dataclass(frozen=True)
class Soaked:
    kills: int
    faults: int
    rows: int
    same_rows: bool
    same_scores: bool
    nothing_unstored: bool  # whether every whole line outlived every later kill


def contents(folder: Path) -> dict:
    return {
        kind: sorted(json.dumps([row[field] for field in fields]) for row in rows(folder, kind))
        for kind, fields in ROW_FIELDS.items()
    }


def scores(folder: Path) -> list:
    summary = json.loads(measure([*IHBENCH, "summarize", folder, "--format", "json"]).output)
    return [summary["models"]["model"][name] for name in SCORES]


def whole_lines(folder: Path) -> set[bytes]:
    paths = [*folder.glob("re*/model.jsonl"), *folder.glob("re*/model.journal")]
    return {line for path in paths for line in path.read_bytes().split(b"\n")[:-1]}


def kill_at_random(command: list, server: Server, chance: random.Random, calls: int) -> bool:
    """Mostly among its calls; now and then while it starts up. False if it ended first."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), **quiet) as process:
        if chance.random() < 0.2:
            time.sleep(chance.uniform(0, 2))
        else:
            enough = server.stats()["requests"] + chance.randint(1, calls)
            while server.stats()["requests"] < enough and process.poll() is None:
                time.sleep(0.002)
        process.kill()
    return process.returncode < 0


def run_soak(dataset: Path | str, epochs: int, kills: int, clean: Path, soaked: Path) -> Soaked:
    with simulator() as server:
        measure(our_command(server, dataset, clean, epochs=epochs, judge={}))
        calls = server.stats()["requests"]
    chance, killed, stored, kept = random.Random(0), 0, set(), True
    with simulator(fault_rate=FAULT_RATE, seed=0, reply_s=0.02, verdict_s=0.02) as server:
        command = our_command(server, dataset, soaked, epochs=epochs, judge={})
        for _ in range(kills):
            killed += kill_at_random(command, server, chance, max(1, calls // kills))
            kept &= stored <= (stored := whole_lines(soaked))
        for _ in range(5):  # at this rate, a few calls use up all their attempts
            if "Run the same command" not in measure(command, allowed=(0, 1)).output:
                break
        faults = server.stats()["faults"]
    same = contents(soaked) == contents(clean), scores(soaked) == scores(clean)
    kept &= stored <= whole_lines(soaked)
    return Soaked(killed, faults, len(rows(soaked, "results")), *same, kept)


def soak() -> list[bool]:
    """The full shape, with 20% of calls faulted and 100 kills."""
    soaked = run_soak(shape(), 3, 100, fresh_folder("clean"), fresh_folder("soaked"))
    note(f"{soaked.faults} faults")
    return [
        target("100 kills", str(soaked.kills), soaked.kills == 100),
        target("the clean run's rows, each once", f"{soaked.rows} rows", soaked.same_rows),
        target("the clean run's scores", str(soaked.same_scores), soaked.same_scores),
        target("no stored line lost", str(soaked.nothing_unstored), soaked.nothing_unstored),
    ]
