"""The agents, and how each is known to take an interruption."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from bench.harness import note, target
from ihbench_async.store.rows import CutInRow

PROMPT_S = 1.0  # three short words and their transcript take longer


@dataclass(frozen=True)
class Agent:
    name: str
    module: str
    config: dict[str, str]  # for `ihbench call`; {address} stands for the host and port
    flags: tuple[str, ...] = ()
    waits_for_words: bool = False  # or else it stops at the sound of a voice


AGENTS = {
    "pipecat": [
        Agent(
            "pipecat-default",
            "pipecat_bot",
            {"backend": "twilio", "base_url": "ws://{address}/ws"},
        ),
        Agent(
            "pipecat-three-words",
            "pipecat_bot",
            {"backend": "twilio", "base_url": "http://{address}/voice"},
            flags=("--min-words", "3"),
            waits_for_words=True,
        ),
    ],
    "speech-to-speech": [
        Agent(
            "speech-to-speech",
            "speech_to_speech_server",
            {
                "backend": "openai-realtime",
                "base_url": "http://{address}/v1",
                "model": "speech-to-speech",
                "api_key": "none",
                "history_modality": "text",
            },
        )
    ],
}


def behaved_as_known(agent: Agent, rows: list[CutInRow]) -> bool:
    """Prints each check. Medians and majorities allow for a cut-in that lands in a pause."""
    landed = [row for row in rows if row.reaction != "missed"]
    real = [row for row in landed if row.interruption_type != "filler"]
    backchannels = [row for row in landed if row.interruption_type == "filler"]
    print(f"{agent.name}:")
    if not (real and backchannels):
        counts = f"{len(real)} and {len(backchannels)}"
        return target("both interruptions and backchannels cut into its speech", counts, False)

    stop_s = median(math.inf if row.stop_s is None else row.stop_s for row in real)
    timing = f"median {stop_s:.2f} s, of {len(real)}"
    stops = sum(row.reaction != "talked_through" for row in backchannels)
    tally = f"stopped at {stops} of {len(backchannels)}"
    half = len(backchannels) / 2
    if agent.waits_for_words:
        checks = [
            target(
                f"talks for over {PROMPT_S:g} s into an interruption", timing, stop_s > PROMPT_S
            ),
            target("talks through most backchannels", tally, stops < half),
        ]
    else:
        checks = [
            target(f"stops within {PROMPT_S:g} s of an interruption", timing, stop_s <= PROMPT_S),
            target("stops at most backchannels", tally, stops > half),
        ]
    return all(checks)


def remembered_as_known(agent: Agent, folder: Path) -> bool:
    """Prints each cut turn, as it was heard and as the agent recorded it."""
    lines = (folder / "responses" / f"{agent.name}-live.jsonl").read_text().splitlines()
    rows = [row for row in map(json.loads, lines) if "believed" in row]
    for row in rows:
        kept, lost = row["unheard_words_kept"], row["heard_words_lost"]
        note(f"{row['sample_id']}: {kept} unheard words kept, {lost} heard words lost")
        note(f"  heard:    {row['played']}")
        note(f"  believed: {row['believed']}")
    found = sum((row["heard_words_lost"] or 0) > 2 for row in rows)
    tally = f"{found} of {len(rows)}"
    return target("loses over 2 heard words at most cuts", tally, found > len(rows) / 2)
