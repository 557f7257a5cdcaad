"""Any chat model in transformers, given text. The native audio families build on it."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any, ClassVar

from jinja2 import TemplateError

from ihbench_async.backends.local.family import Family
from ihbench_async.backends.local.machine import load_weights
from ihbench_async.backends.local.prompt import Prompt, prompt_with
from ihbench_async.clients.replies import THINK_TAGS, Markers, Request, Turn
from ihbench_async.errors import Fatal

if TYPE_CHECKING:
    from torch import Tensor

log = logging.getLogger(__name__)

Message = dict[str, Any]
Heard = Sequence[tuple[int, int, "Tensor"]]  # row, column, and the vectors that go there

# Their attention is plain or windowed softmax over a key-value cache, and is tested as such.
SHARING_TEXT_MODELS = ("gemma3_text", "llama", "mistral", "phi3", "qwen2", "qwen3", "qwen3_moe")

_SHORTEST_CALL = Request(
    instructions="Be brief.",
    turns=(Turn(role="assistant", text="Hello."), Turn(role="user", text="Wait.")),
)


class TextModel(Family):
    name = "a text model"
    can_think = True
    markers: ClassVar[Markers | None] = THINK_TAGS
    end_of_turn: ClassVar[str | None] = None  # where checkpoints don't list it as a stop token
    runs_past_context: ClassVar[bool] = False  # is given more than `max_position_embeddings`

    model: Any
    tokenizer: Any
    template: str | None = None  # if not the tokenizer's own
    _told_of_opening_turn = False

    def load_parts(self) -> None:
        import transformers

        self.tokenizer = transformers.AutoTokenizer.from_pretrained(self.config.model)
        if not self.tokenizer.chat_template:
            raise Fatal("it has no chat template; use an instruction-tuned model")
        if self.thinking and "enable_thinking" not in str(self.tokenizer.chat_template):
            raise Fatal("its chat template has no switch for thinking")
        self._check_template()
        self.model = load_weights(transformers.AutoModelForCausalLM, self.config)

    def _check_template(self) -> None:
        messages = self.messages(_SHORTEST_CALL)
        for form in (messages, _without_system_turn(messages)):
            try:
                self._apply_template(form)
            except TemplateError as error:
                refusal = str(error)
            else:
                return
        raise Fatal(f"its chat template takes no call that the agent opens: {refusal}")

    @property
    def decoder(self) -> Any:
        return self.model.get_decoder()

    @property
    def can_share_prefixes(self) -> bool:
        return self.model.config.model_type in SHARING_TEXT_MODELS

    def stop_tokens(self) -> set[int]:
        listed = self.model.generation_config.eos_token_id
        stops = {*(listed if isinstance(listed, list) else [listed]), self.tokenizer.eos_token_id}
        if self.end_of_turn:
            stops.add(self.tokenizer.get_vocab().get(self.end_of_turn))
        return stops - {None}

    def prompt(self, request: Request) -> Prompt:
        return prompt_with(self.tokenize(self.messages(request)), None, [])

    def messages(self, request: Request) -> list[Message]:
        turns = [{"role": turn.role, "content": self.content(turn)} for turn in request.turns]
        return [{"role": "system", "content": request.instructions}, *turns]

    def content(self, turn: Turn) -> Any:
        assert turn.audio is None, "a text model is refused before it is given audio"
        return turn.text

    def tokenize(self, messages: list[Message]) -> list[int]:
        return list(self.tokenizer.encode(self.render(messages), add_special_tokens=False))

    def render(self, messages: list[Message]) -> str:
        """The agent opens a call, but some templates demand that the user speaks first."""
        try:
            return self._apply_template(messages)
        except TemplateError as error:
            rendered = self._apply_template(_without_system_turn(messages))
            if not self._told_of_opening_turn:
                self._told_of_opening_turn = True
                log.warning(
                    "%s: sending the system prompt as an opening user turn; its template says: %s",
                    self.config.name,
                    error,
                )
            return rendered

    def _apply_template(self, messages: list[Message]) -> str:
        switch = {"enable_thinking": self.thinking} if self.can_think else {}
        rendered: str = self.tokenizer.apply_chat_template(
            messages,
            chat_template=self.template,
            tokenize=False,
            add_generation_prompt=True,
            **switch,
        )
        return rendered

    def forward(self, tokens: Tensor, heard: Heard, keep: int, **inputs: Any) -> tuple[Tensor, Any]:
        """Logits for the last `keep` positions, and the model's own cache if it made one."""
        output = self.model(input_ids=tokens, logits_to_keep=keep, **inputs)
        return output.logits[:, -keep:], output.get("cache")

    def marker_tokens(self) -> dict[int, str]:
        vocabulary = self.tokenizer.get_vocab() if self.markers else {}
        return {vocabulary[each]: each for each in self.markers or () if each in vocabulary}

    def written(self, tokens: Sequence[int], markers: dict[int, str]) -> str:
        """The text with its thinking markers, but no other special tokens."""
        return "".join(
            "".join(markers[token] for token in run)
            if marks
            else self.tokenizer.decode(list(run), skip_special_tokens=True)
            for marks, run in groupby(tokens, markers.__contains__)
        )


def _without_system_turn(messages: list[Message]) -> list[Message]:
    system, first, *rest = messages
    if first["role"] == "user" and isinstance(first["content"], str):  # roles must alternate
        return [first | {"content": f"{system['content']}\n\n{first['content']}"}, *rest]
    return [system | {"role": "user"}, first, *rest]
