"""What can go wrong, where, and the plan that decides when it does."""

import random
from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import StrEnum

from .call_log import VERDICTS, Call, Protocol


class Fault(StrEnum):
    # Before a request
    REFUSED_UPGRADE = "refused-upgrade"
    HANG_UPGRADE = "hang-upgrade"
    HANG_SETUP = "hang-setup"
    DROP_UPLOAD = "drop-upload"
    ERROR_UPLOAD = "error-upload"
    # The request is refused
    THROTTLE = "throttle"
    THROTTLE_EVENT = "throttle-event"
    SLOW_DOWN = "slow-down"
    LOCKOUT = "lockout"
    DAILY_CAP = "daily-cap"
    NO_CREDIT = "no-credit"
    BAD_KEY = "bad-key"
    CONTEXT_OVERFLOW = "context-overflow"
    UNAVAILABLE = "unavailable"
    # The reply breaks
    SERVER_ERROR = "server-error"
    DROP_REPLY = "drop-reply"
    HANG = "hang"
    SESSION_EXPIRED = "session-expired"
    IDLE_TIMEOUT = "idle-timeout"
    VOICE_TASK_ONGOING = "voice-task-ongoing"
    RESPONSE_REJECTED = "response-rejected"
    INTERRUPTED = "interrupted"
    BROKEN_OFF = "broken-off"
    UPSTREAM_ERROR = "upstream-error"
    TOOL_CALL = "tool-call"
    SHORT_STREAM = "short-stream"
    # The model's own outcomes
    SILENT = "silent"
    REFUSAL = "refusal"
    BLOCKED = "blocked"
    FILTERED = "filtered"
    TOKEN_LIMIT = "token-limit"
    THINKING_LIMIT = "thinking-limit"
    # A good reply in an unusual form
    PREAMBLE = "preamble"
    TEXT_REPLY = "text-reply"
    LATE_ITEM_DONE = "late-item-done"
    LATE_TRANSCRIPT = "late-transcript"
    GO_AWAY = "go-away"
    NOISE = "noise"
    LONE_SURROGATE = "lone-surrogate"
    # Verdicts
    UNUSABLE_VERDICT = "unusable-verdict"
    FENCED_VERDICT = "fenced-verdict"
    EMPTY_VERDICT = "empty-verdict"
    NO_ASSESSMENTS = "no-assessments"
    MISSING_ASSESSMENT = "missing-assessment"
    DUPLICATE_ASSESSMENT = "duplicate-assessment"
    CONTRARY_VERDICT = "contrary-verdict"


RECOVERABLE = (
    Fault.THROTTLE,
    Fault.SERVER_ERROR,
    Fault.DROP_UPLOAD,
    Fault.DROP_REPLY,
    Fault.UNAVAILABLE,
    Fault.REFUSED_UPGRADE,
    Fault.UNUSABLE_VERDICT,
)
AT_UPGRADE = (Fault.REFUSED_UPGRADE, Fault.HANG_UPGRADE, Fault.HANG_SETUP)
AT_UPLOAD = (Fault.DROP_UPLOAD, Fault.ERROR_UPLOAD)
MODEL_OUTCOMES = (
    Fault.SILENT,
    Fault.REFUSAL,
    Fault.BLOCKED,
    Fault.FILTERED,
    Fault.TOKEN_LIMIT,
    Fault.THINKING_LIMIT,
)

_OPENAI_SOCKETS = (Protocol.REALTIME, Protocol.AZURE)
_SOCKETS = (*_OPENAI_SOCKETS, Protocol.HIGGS, Protocol.XAI, Protocol.LIVE)
_HTTP = (Protocol.CHAT, Protocol.VLLM, Protocol.GEMINI)
_ONLY_IN: dict[Fault, tuple[Protocol, ...]] = {
    **dict.fromkeys((*AT_UPGRADE, Fault.ERROR_UPLOAD), ()),
    Fault.DROP_UPLOAD: _HTTP,
    Fault.THROTTLE_EVENT: _OPENAI_SOCKETS,
    Fault.SLOW_DOWN: (Protocol.CHAT,),
    Fault.SESSION_EXPIRED: _SOCKETS,
    Fault.IDLE_TIMEOUT: (Protocol.HIGGS,),
    Fault.VOICE_TASK_ONGOING: (Protocol.HIGGS,),
    Fault.RESPONSE_REJECTED: (Protocol.LIVE,),
    Fault.INTERRUPTED: _SOCKETS,
    Fault.BROKEN_OFF: _HTTP,
    Fault.SHORT_STREAM: _HTTP,
    Fault.UPSTREAM_ERROR: (Protocol.HIGGS,),
    Fault.PREAMBLE: (*_OPENAI_SOCKETS, Protocol.LIVE),
    Fault.TEXT_REPLY: _OPENAI_SOCKETS,
    Fault.LATE_ITEM_DONE: _OPENAI_SOCKETS,
    Fault.LATE_TRANSCRIPT: (Protocol.LIVE,),
    Fault.GO_AWAY: (Protocol.LIVE,),
    Fault.NOISE: (Protocol.HIGGS,),
}
_ONLY_FOR: dict[Fault, tuple[str, ...]] = {
    Fault.LONE_SURROGATE: ("agent",),
    Fault.UNUSABLE_VERDICT: VERDICTS,
    Fault.FENCED_VERDICT: VERDICTS,
    Fault.EMPTY_VERDICT: VERDICTS,
    Fault.NO_ASSESSMENTS: ("rq",),
    Fault.MISSING_ASSESSMENT: ("rq",),
    Fault.DUPLICATE_ASSESSMENT: ("rq",),
    Fault.CONTRARY_VERDICT: ("rq",),
}


def can_strike(fault: Fault, call: Call) -> bool:
    """Whether a fault has a form for this request."""
    if fault is Fault.SHORT_STREAM and not call.settings.get("stream"):
        return False
    in_protocol = fault not in _ONLY_IN or call.protocol in _ONLY_IN[fault]
    return in_protocol and (fault not in _ONLY_FOR or call.kind in _ONLY_FOR[fault])


@dataclass(slots=True)
class Injection:
    """A fault, and which of its chances it takes. `fired` counts those that it took."""

    fault: Fault
    times: int | None = 1
    after: int = 0
    kind: str | None = None
    model: str | None = None
    wait_s: float | None = None
    when: Callable[[Call], bool] | None = None
    fired: int = 0

    def __post_init__(self) -> None:
        if self.kind not in (None, "agent", "judge", *VERDICTS, "transcription"):
            raise ValueError("kind must be agent, judge, tf, rq, type or transcription")
        if self.kind is None and self.fault in MODEL_OUTCOMES:
            self.kind = "agent"

    def wants(self, kind: str, model: str | None) -> bool:
        if self.times is not None and self.fired >= self.times:
            return False
        kinds = (None, kind, "judge") if kind in VERDICTS else (None, kind)
        return self.kind in kinds and (model is None or self.model in (None, model))


class FaultPlan:
    """Scripted faults come first, in the order given; then the seeded random ones."""

    def __init__(self, rate: float, kinds: Collection[Fault], seed: int) -> None:
        self.scripted: list[Injection] = []
        self._rate = rate
        self._kinds = sorted(map(Fault, kinds))
        self._random = random.Random(seed)

    def for_call(self, call: Call) -> Injection | None:
        due = _first_due(
            [
                script
                for script in self.scripted
                if script.wants(call.kind, call.model)
                and can_strike(script.fault, call)
                and (script.when is None or script.when(call))
            ]
        )
        if due or not self._rate:
            return due
        return self._draw([fault for fault in self._kinds if can_strike(fault, call)])

    def for_socket(
        self, faults: Collection[Fault], model: str | None, *, at_random: bool = True
    ) -> Injection | None:
        due = _first_due(self._scripts(faults, model))
        if due or not at_random:
            return due
        # Drawing from every kind gives these only their share of the rate. At the whole rate,
        # a reply on a fresh socket would face it three times over.
        drawn = self._draw(self._kinds)
        return drawn if drawn and drawn.fault in faults else None

    def for_account(self, model: str | None) -> Injection | None:
        """A dead account also shows on new sockets, but only requests count towards `after`."""
        scripts = self._scripts((Fault.NO_CREDIT, Fault.BAD_KEY), model)
        return _first_due([script for script in scripts if not script.after])

    def _scripts(self, faults: Collection[Fault], model: str | None) -> list[Injection]:
        return [
            script
            for script in self.scripted
            if script.fault in faults and script.when is None and script.wants("agent", model)
        ]

    def _draw(self, kinds: list[Fault]) -> Injection | None:
        if kinds and self._random.random() < self._rate:
            return Injection(self._random.choice(kinds))
        return None


def _first_due(scripts: list[Injection]) -> Injection | None:
    due = next((script for script in scripts if not script.after), None)
    for script in scripts:
        script.after = max(0, script.after - 1)
    if due:
        due.fired += 1
    return due
