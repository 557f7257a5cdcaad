"""What a vendor's name for a model tells: which model it is, and when it ends."""

from __future__ import annotations

import logging
import re
from dataclasses import dataclass
from datetime import date

from ihbench_async.config.settings import EndpointConfig, TranscriberConfig

_SNAPSHOT = re.compile(r"[-@](20\d\d-?\d\d-?\d\d|\d\d-20\d\d|\d\d-\d\d|0\d\d|[012]\d{3})(?=$|[-:])")
_DECORATION = re.compile(r"[-:](latest|preview|exp|free|nitro|floor)\b|\.gguf$|-v1:0$")

log = logging.getLogger(__name__)


def same_model(asked: str, answered: str) -> bool:
    """An alias and its dated snapshot are the same model. Two snapshots are not."""
    (name, snapshot), (other_name, other_snapshot) = _parts(asked), _parts(answered)
    return name == other_name and len({snapshot, other_snapshot} - {""}) < 2


def _parts(model: str) -> tuple[str, str]:
    name = _DECORATION.sub("", model.lower().rstrip("/").rpartition("/")[2])
    snapshot = "".join(_SNAPSHOT.findall(name)).replace("-", "")
    return re.sub(r"[\W_]+", "-", _SNAPSHOT.sub("", name)), snapshot


@dataclass(frozen=True)
class Retirement:
    day: date
    successor: str
    rerouted: bool = False  # the name still answers, but with the successor

    def __str__(self) -> str:
        if self.rerouted:
            return f"is reportedly routed to {self.successor} since {self.day}"
        ends = "was retired" if self.day <= date.today() else "will be retired"
        return f"{ends} on {self.day}; {self.successor} follows it"


# OpenAI's days are in its SDK's docstrings. Google's rerouting is known only second-hand.
_RETIREMENTS = {
    "gpt-4o-audio-preview": Retirement(date(2026, 5, 7), "gpt-audio-1.5"),
    "gpt-4o-mini-audio-preview": Retirement(date(2026, 5, 7), "gpt-audio-1.5"),
    "gpt-audio": Retirement(date(2027, 1, 20), "gpt-audio-1.5"),
    "gpt-audio-mini": Retirement(date(2027, 1, 20), "gpt-audio-1.5"),
    "gpt-realtime": Retirement(date(2027, 1, 20), "gpt-realtime-2.1"),
    "gpt-realtime-mini": Retirement(date(2027, 1, 20), "gpt-realtime-2.1-mini"),
    "gpt-realtime-2": Retirement(date(2027, 6, 1), "gpt-realtime-2.1"),
    **dict.fromkeys(
        ("tts-1", "tts-1-hd", "gpt-4o-mini-tts"), Retirement(date(2027, 1, 6), "gpt-audio-1.5")
    ),
    **dict.fromkeys(
        ("whisper-1", "gpt-4o-transcribe", "gpt-4o-mini-transcribe"),
        Retirement(date(2027, 2, 26), "gpt-transcribe"),
    ),
    "gemini-2.5-pro": Retirement(date(2026, 12, 1), "gemini-3.8-flash", rerouted=True),
    "gemini-2.5-flash": Retirement(date(2026, 12, 1), "gemini-3.5-flash-lite", rerouted=True),
}


def retirement_of(model: str) -> Retirement | None:
    return _RETIREMENTS.get(_SNAPSHOT.sub("", model.rpartition("/")[2]))


def warn_of_retirements(*configs: EndpointConfig | TranscriberConfig | None) -> None:
    """Only a warning: another host may well serve the model for longer."""
    parts = [*configs, *(getattr(config, "transcriber", None) for config in configs)]
    for model in dict.fromkeys(each.model for each in parts if each):
        if retirement := retirement_of(model):
            log.warning("The model %s %s.", model, retirement)
