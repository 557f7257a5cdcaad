"""Kimi-Audio, through its maker's package."""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ihbench_async.audio.clip import as_wav
from ihbench_async.backends.local.maker_model import MakerModel
from ihbench_async.clients.replies import Reply, Request, spoken_reply
from ihbench_async.config.settings import ModelConfig

_MOST_TOKENS = 4096  # the size of the package's buffers
_END = re.compile(r"<\|im_msg_end\|>|<\|im_end\|>")


class KimiAudio(MakerModel):
    name = "Kimi-Audio"
    id_pattern = r"kimi[-_]audio"
    needs = ("kimia_infer",)
    how_to_install = (
        "clone https://github.com/MoonshotAI/Kimi-Audio with its submodules, "
        "install its requirements.txt, and put the clone on PYTHONPATH"
    )

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        if config.text_only:
            raise self.refusal("Kimi-Audio can't run without audio")
        if config.max_new_tokens > _MOST_TOKENS:
            raise self.refusal(f"Kimi-Audio writes at most {_MOST_TOKENS} tokens")

    def start(self) -> None:
        package = importlib.import_module("kimia_infer.api.kimia")
        self._model = package.KimiAudio(model_path=self.config.model, load_detokenizer=False)
        self._forward = self._model.alm.forward

    def reply(self, request: Request, checkpoint: Callable[[], None]) -> Reply:
        steps = 0

        # The package can't be stopped, and doesn't say how a reply ended, but steps through this.
        def step(*args: Any, **kwargs: Any) -> Any:
            nonlocal steps
            steps += 1
            checkpoint()
            return self._forward(*args, **kwargs)

        self._model.alm.forward = step
        with TemporaryDirectory() as folder:
            _, written = self._model.generate(
                _messages(request, Path(folder)),
                output_type="text",
                text_temperature=self.config.temperature,
                text_top_k=5,
                audio_temperature=0.8,
                audio_top_k=10,
                max_new_tokens=self.config.max_new_tokens,
            )
        said, *after_the_end = _END.split(written, maxsplit=1)
        cut_short = steps >= self.config.max_new_tokens and not after_the_end
        return spoken_reply(said, None, cut_short=cut_short)


def _messages(request: Request, folder: Path) -> list[dict[str, str]]:
    """It has no system role, and takes audio only from files."""
    messages = [{"role": "user", "message_type": "text", "content": request.instructions}]
    for index, turn in enumerate(request.turns):
        kind, content = "text", turn.text
        if turn.audio:
            path = folder / f"{index}.wav"
            path.write_bytes(as_wav(turn.audio).data)
            kind, content = "audio", str(path)
        messages.append({"role": turn.role, "message_type": kind, "content": content})
    return messages


FAMILY = KimiAudio
