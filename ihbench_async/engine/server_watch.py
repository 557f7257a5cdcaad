"""Notices what a server did other than it was asked to, and says so once."""

from __future__ import annotations

import logging

from ihbench_async.clients.replies import Reply
from ihbench_async.clients.request_form import STEPS
from ihbench_async.config.model_names import same_model
from ihbench_async.config.settings import EndpointConfig
from ihbench_async.usage import Usage

# Our estimate takes 4 characters for a token. No tokeniser gets 7 into one over a whole prompt.
_LEAST_SHARE_OF_ESTIMATE = 4 / 7
_SHORTEST_CONTEXT = 1000  # tokens
_PROMPTS_AT_A_CEILING = 3
_SPREAD_AT_A_CEILING = 1.1

log = logging.getLogger(__name__)


class ServerWatch:
    def __init__(self, config: EndpointConfig) -> None:
        self._config = config
        self._said: set[object] = set()
        self._most_tokens = 0
        self._estimates_at_most: set[int] = set()

    def note(self, reply: Reply) -> None:
        for step in reply.stepped_down:
            self._say(step, f"the server {STEPS[step].said}.")
        asked, answered = self._config.served_model, reply.answered_by
        if answered and not same_model(asked, answered):
            self._say(
                ("model", answered),
                f"{asked} was asked for, but {answered} answered. The rows will say so.",
            )

    def prompt_was_cut(self, reply: Reply, estimate: Usage) -> bool:
        """Ollama and others drop what doesn't fit, and show it only in the count of tokens."""
        counted = reply.usage.input_tokens if reply.usage else 0
        if not counted:
            return False
        text = estimate.input_tokens - estimate.input_audio_tokens
        too_few = text >= _SHORTEST_CONTEXT and counted < text * _LEAST_SHARE_OF_ESTIMATE
        if not (self._is_a_ceiling(counted, estimate.input_tokens) or too_few):
            return False
        self._say(
            "cut",
            f"the server counted {counted:,} tokens in a prompt of about "
            f"{estimate.input_tokens:,}, so it seems to cut prompts to fit its context. "
            "Scores from it would be wrong: "
            "give it a longer context (Ollama: OLLAMA_CONTEXT_LENGTH), and use --overwrite.",
        )
        return True

    def _is_a_ceiling(self, counted: int, estimate: int) -> bool:
        """Prompts of clearly different lengths all have the highest count."""
        if counted < max(self._most_tokens, _SHORTEST_CONTEXT):
            return False
        if counted > self._most_tokens:
            self._most_tokens, self._estimates_at_most = counted, set()
        (estimates := self._estimates_at_most).add(estimate)
        spread = max(estimates) > min(estimates) * _SPREAD_AT_A_CEILING
        return spread and len(estimates) >= _PROMPTS_AT_A_CEILING

    def _say(self, topic: object, message: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            log.warning("%s: %s", self._config.name, message)
