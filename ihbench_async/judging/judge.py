"""What a judge is, and the usual one: a model on an OpenAI-compatible endpoint."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Protocol

from ihbench_async.clients.chat import ChatClient, chat_url, open_chat_client
from ihbench_async.clients.http import check_network_settings
from ihbench_async.clients.replies import Reply
from ihbench_async.clients.request_form import JsonShape
from ihbench_async.concurrency import deadline
from ihbench_async.config.loading import with_key
from ihbench_async.config.settings import JudgeConfig
from ihbench_async.judging.questions import Question


class Judge(Protocol):
    @property
    def url(self) -> str:
        """With the key and the model, this names the quota that it draws on."""

    @property
    def toy(self) -> bool:
        """Whether it is too small to judge, so that its scores only check the pipeline."""

    async def ask(self, question: Question) -> Reply: ...


def checked_judge_config(config: JudgeConfig, *, needs_key: bool) -> JudgeConfig:
    """Raises `UsageError` for whatever would keep the judge from starting."""
    if config.local:
        from ihbench_async.judging.local import judging_model

        judging_model(config)
        return config
    check_network_settings(chat_url(config))
    return with_key(config, "OPENAI_API_KEY") if needs_key else config


@asynccontextmanager
async def open_judge(config: JudgeConfig, stepped_down: Iterable[str] = ()) -> AsyncIterator[Judge]:
    if config.local:
        from ihbench_async.judging.local import open_local_judge

        async with open_local_judge(config) as judge:
            yield judge
    else:
        async with open_chat_client(config, stepped_down) as client:
            yield ChatJudge(config, client)


class ChatJudge:
    toy = False

    def __init__(self, config: JudgeConfig, client: ChatClient) -> None:
        self._config = config
        self._client = client
        self._settings = config.model_dump(
            include={"model", "temperature", "reasoning_effort"}, exclude_none=True
        )
        self.url = chat_url(config)

    async def ask(self, question: Question) -> Reply:
        shape = JsonShape(question.schema_name, question.schema)
        with deadline(self._config.timeout_s, "waiting for the verdict"):
            return await self._client.complete(self._settings, question.request, shape)
