"""The chat workload in Inspect AI. It runs in that package's own environment.

python bench/inspect_task.py CONTEXTS.json BASE_URL SLOTS LOG_DIR
"""

import json
import sys
from pathlib import Path

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageAssistant, ChatMessageSystem, ChatMessageUser, ContentAudio


def message(role: str, said: str):
    if role == "assistant":
        return ChatMessageAssistant(content=said)
    return ChatMessageUser(content=[ContentAudio(audio=said, format="wav")])


def main(contexts: str, base_url: str, slots: str, log_dir: str) -> None:
    samples = [
        Sample(input=[ChatMessageSystem(content=system), *(message(*turn) for turn in turns)])
        for system, turns in json.loads(Path(contexts).read_text())
    ]
    [log] = inspect_ai.eval(
        inspect_ai.Task(dataset=samples),
        model="openai/sim-mixed",
        model_base_url=base_url,
        model_args={"api_key": "none", "responses_api": False},
        max_connections=int(slots),
        log_dir=log_dir,
        log_images=False,  # its cheaper setting: the log would otherwise hold every clip
        display="none",
    )
    if log.status != "success":
        raise SystemExit(str(log.error))
    print("Inspect AI", inspect_ai.__version__)


if __name__ == "__main__":
    main(*sys.argv[1:])
