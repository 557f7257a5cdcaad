"""The judges' prompts: ours, or the user's own."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import jinja2.sandbox

from ihbench_async.dataset.model import Message
from ihbench_async.errors import UsageError
from ihbench_async.files.digest import json_digest
from ihbench_async.files.reading import read_text

_OURS = Path(__file__).with_name("prompts")
_NAMES = ("tf_system.j2", "tf_user.j2", "rq_system.j2", "rq_user.j2")

ChatMessages = list[dict[str, str]]


class Prompts:
    def __init__(self, folder: Path | None = None) -> None:
        sources = _read_templates(_OURS)
        if folder is not None:
            if absent := [name for name in _NAMES if not (folder / name).is_file()]:
                raise UsageError(f"{folder}: judge prompts are missing: {', '.join(absent)}")
            sources = _read_templates(folder)
        self.digest = json_digest(sources)
        self._templates = jinja2.sandbox.SandboxedEnvironment(
            loader=jinja2.DictLoader(sources), undefined=jinja2.StrictUndefined
        )
        self._templates.trim_blocks = True
        self._templates.keep_trailing_newline = True
        self._try_out(folder or _OURS)

    def task_fulfillment(
        self, history: Sequence[Message], criterion: str, reply_a: str, reply_b: str
    ) -> ChatMessages:
        return self._render(
            "tf",
            transcript=transcript(history),
            criterion=_inert(criterion),
            reply_a=_inert(reply_a),
            reply_b=_inert(reply_b),
        )

    def recovery_quality(
        self, history: Sequence[Message], criteria: Sequence[str], reply: str
    ) -> ChatMessages:
        return self._render(
            "rq",
            transcript=transcript(history),
            criteria=[_inert(" ".join(criterion.split())) for criterion in criteria],
            reply=_inert(reply),
        )

    def _render(self, kind: str, **values: Any) -> ChatMessages:
        templates = {r: self._templates.get_template(f"{kind}_{r}.j2") for r in ("system", "user")}
        return [
            {"role": role, "content": template.render(values).strip()}
            for role, template in templates.items()
        ]

    def _try_out(self, folder: Path) -> None:
        """A template that fails, or leaves a reply out, must not get as far as a paid call."""
        history = [Message(role="user", text="@transcript@")]
        try:
            tf = str(self.task_fulfillment(history, "@criterion@", "@reply_a@", "@reply_b@"))
            rq = str(self.recovery_quality(history, ["@criteria@"], "@reply@"))
        except jinja2.TemplateSyntaxError as error:
            raise UsageError(f"{folder / (error.name or '')}:{error.lineno}: {error}") from error
        except (jinja2.TemplateError, TypeError) as error:
            raise UsageError(f"{folder}: a judge prompt can't be filled in: {error}") from error
        unused = [
            f"the {kind} prompts never use `{name}`"
            for kind, shown, names in (
                ("tf", tf, ("transcript", "criterion", "reply_a", "reply_b")),
                ("rq", rq, ("transcript", "criteria", "reply")),
            )
            for name in names
            if f"@{name}@" not in shown
        ]
        if unused:
            raise UsageError(f"{folder}: {'; '.join(unused)}")


def _read_templates(folder: Path) -> dict[str, str]:
    return {path.name: read_text(path).replace("\r\n", "\n") for path in folder.glob("*.j2")}


def _inert(text: str) -> str:
    """With no `<` left, text can neither close its own tag nor open another."""
    return text.replace("<", "&lt;")


def transcript(history: Sequence[Message]) -> str:
    """The call as the caller heard it, with the cuts marked."""
    turns = []
    for message, following in zip(history, [*history[1:], None], strict=True):
        text = _inert(message.text)
        if message.interruption_type:
            text = f"<INTERRUPTION>{text}</INTERRUPTION>"
        elif message.role == "assistant" and following and following.interruption_type:
            text += " <INTERRUPTED />"
        turns.append(f"{message.role}: {text}")
    return "\n\n".join(turns)
