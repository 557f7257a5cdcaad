"""Flags that several commands share."""

import dataclasses
import functools
import inspect
import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option, echo
from typer.core import TyperCommand

from ihbench_async.config.choices import DEFAULT_AUDIO_CACHE, Pace, RunProtocol, SessionMode
from ihbench_async.dataset.hub import BENCHMARK_REPO
from ihbench_async.errors import UsageError

if TYPE_CHECKING:
    from ihbench_async.config.live import CallConfig
    from ihbench_async.config.loading import ConfigSource
    from ihbench_async.config.settings import JudgeConfig, ModelConfig
    from ihbench_async.dataset.model import Dataset
    from ihbench_async.planning.selection import Selection


class Exit(IntEnum):
    COMPLETE = 0
    INCOMPLETE = 1
    USAGE = 2
    INTERRUPTED = 130


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """A flag that takes one value keeps the last, which must not happen in silence."""
        values, _, given = self.make_parser(ctx).parse_args(args=list(args))
        for flag, times in Counter(given).items():
            if times > 1 and not (flag.multiple or getattr(flag, "is_flag", False)):
                last = "" if "key" in str(flag.name) else f" ({values[str(flag.name)]!r})"
                echo(
                    f"{flag.opts[0]} is given {times} times; only the last{last} is used.", err=True
                )
        return super().parse_args(ctx, args)


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of each dataclass parameter as flags of their own."""
    own = inspect.signature(command, eval_str=True).parameters
    groups = {
        name: parameter.annotation
        for name, parameter in own.items()
        if isinstance(parameter.annotation, type) and dataclasses.is_dataclass(parameter.annotation)
    }
    flags = [
        flag.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name, parameter in own.items()
        for flag in (
            inspect.signature(groups[name]).parameters.values() if name in groups else [parameter]
        )
    ]

    @functools.wraps(command)
    def gather(**given: Any) -> None:
        gathered = {
            name: group(
                **{field.name: given.pop(field.name) for field in dataclasses.fields(group)}
            )
            for name, group in groups.items()
        }
        command(**given, **gathered)

    gather.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
    gather.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return gather


Config = Annotated[str | None, Option(help="The model: a YAML file, or a shipped config's name.")]
Epochs = Annotated[int, Option(min=1, help="Replies per sample. The paper has 3.")]
ShardFlag = Annotated[
    str | None,
    Option(metavar="I/N", help="Do share I (from 0) of N. [default: as torchrun or srun says]"),
]
Processes = Annotated[
    int,
    Option(min=1, max=256, help="Use this many processes. They share the quotas and the cost cap."),
]
TextOnly = Annotated[bool, Option("--text-only", help="Send transcripts in place of audio.")]
RqOnly = Annotated[
    bool, Option("--rq-only", help="Score RQ alone, which needs no baseline or TF criteria.")
]
PaceFlag = Annotated[
    Pace | None,
    Option(help="What is streamed at 1.0x: nothing, the interruption, or the whole call."),
]
SessionFlag = Annotated[
    SessionMode | None,
    Option(help="A session for each reply, or one for each conversation."),
]
VoiceActivityModel = Annotated[
    str | None,
    Option(
        help="What tells speech from other sounds: a model on the hub, a path, or `none` to go by "
        "loudness alone. [default: pyannote's segmentation 3.0, from the hub]"
    ),
]
TranscriberFlag = Annotated[
    str | None,
    Option(help="Puts live speech into words: a Whisper's name, or a YAML file for an endpoint."),
]
NoJudge = Annotated[
    bool, Option("--no-judge", help="Only time the cut-ins, as happens when no judge is given.")
]


@dataclass(frozen=True)
class DatasetFlags:
    dataset: Annotated[
        str | None,
        Option(help="A folder of parquet files, a JSONL file, or `sample`. [default: the hub]"),
    ] = None
    audio_dir: Annotated[
        Path | None, Option(help="Clips of a JSONL dataset. [default: audio/ beside it]")
    ] = None
    baseline_responses: Annotated[
        Path | None, Option(help="The replies that TF is judged against. [default: the dataset's]")
    ] = None
    audio_cache: Annotated[Path, Option(help="Where a parquet file's clips are kept.")] = Path(
        DEFAULT_AUDIO_CACHE
    )
    hf_repo: Annotated[str, Option(help="The dataset on the hub.")] = BENCHMARK_REPO
    hf_revision: Annotated[
        str | None, Option(help="Its revision. [default: the benchmark's pinned one]")
    ] = None

    def load(self, default: str | None = None) -> "Dataset":
        from ihbench_async.dataset.loading import load_dataset

        flags = dataclasses.asdict(self)
        return load_dataset(flags.pop("dataset") or default, **flags)


@dataclass(frozen=True)
class ModelFlags:
    backend: Annotated[
        str | None, Option(help="The provider's protocol, or your own agent as FILE.py:NAME.")
    ] = None
    model: Annotated[str | None, Option(help="The model's id.")] = None
    served_model_name: Annotated[str | None, Option(help="Its name on the server.")] = None
    base_url: Annotated[str | None, Option(help="The endpoint.")] = None
    api_key: Annotated[str | None, Option(help="Safer in the environment or .env.")] = None
    temperature: Annotated[float | None, Option(help="[default: 1.0]")] = None
    max_new_tokens: Annotated[int | None, Option(help="[default: 4096]")] = None
    thinking_budget: Annotated[int | None, Option(help="Gemini's thinking tokens.")] = None
    device_map: Annotated[str | None, Option(help="For a local model. [default: auto]")] = None
    torch_dtype: Annotated[str | None, Option(help="For a local model.")] = None
    max_workers: Annotated[
        int | None, Option(help="Most open sockets, and replies in flight. [default: 8]")
    ] = None
    system_prompt: Annotated[
        str | None, Option(help="Text that replaces the dataset's system prompt.")
    ] = None
    system_prompt_suffix: Annotated[
        str | None, Option(help="Text that follows the system prompt.")
    ] = None
    channel: Annotated[
        str | None, Option(metavar="phone", help="Pass the caller's audio through 8 kHz G.711.")
    ] = None
    noise_snr_db: Annotated[
        float | None, Option(help="Add noise, this many decibels below the caller's voice.")
    ] = None
    noise: Annotated[
        str | None, Option(help="white, pink, brown, or an audio file. [default: pink]")
    ] = None
    packet_loss: Annotated[
        float | None, Option(help="The share of 20 ms packets that are lost, such as 0.02.")
    ] = None
    text_only: TextOnly = False
    pace: PaceFlag = None
    session: SessionFlag = None

    def load(self, source: "ConfigSource | None", protocol: str = "default") -> "ModelConfig":
        from ihbench_async.config.loading import load_model_config

        if source is None and not (self.backend and (self.model or ":" in self.backend)):
            raise UsageError(
                "give --config, or both --backend and --model, or --backend FILE.py:NAME"
            )
        check_protocol(protocol, self.pace, self.session)
        return load_model_config(source, **self._given)

    def load_live(self, source: "ConfigSource | None") -> "CallConfig":
        from ihbench_async.config.live import load_call_config

        if source is None and not self.backend:
            raise UsageError("give --config, or --backend with --base-url or --model")
        return load_call_config(source, **self._given)

    @property
    def _given(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"text_only": self.text_only or None}


def check_protocol(protocol: str, pace: str | None, session: str | None) -> None:
    if protocol == "paper" and (pace not in (None, "none") or session not in (None, "sample")):
        raise UsageError("--protocol paper means --pace none and --session sample")


@dataclass(frozen=True)
class JudgeChoice:
    judge_config: Annotated[
        str | None, Option(help="The judge: a YAML file or a shipped name. [default: judge]")
    ] = None
    judge_model: Annotated[str | None, Option(help="[default: gpt-5.4-mini]")] = None
    judge_base_url: Annotated[str | None, Option(help="An OpenAI-compatible endpoint.")] = None
    judge_api_key: Annotated[str | None, Option(help="[default: OPENAI_API_KEY]")] = None
    judge_temperature: Annotated[float | None, Option(help="Sent only if set.")] = None
    judge_reasoning_effort: Annotated[str | None, Option(help="Sent only if set.")] = None
    judge_prompts: Annotated[
        Path | None,
        Option(help="Your copy of the reference toolkit's judge.py, or a folder of templates."),
    ] = None

    def loader(self, no_judge: bool) -> "Callable[[], JudgeConfig] | None":
        """For live calls, which are judged only if a judge is named."""
        is_named = self.judge_config or self.judge_model or self.judge_base_url
        if is_named and no_judge:
            raise UsageError("--no-judge can't go with a judge")
        return self.load if is_named else None

    def load(self) -> "JudgeConfig":
        from ihbench_async.analysis.paper import JUDGE
        from ihbench_async.config.loading import load_judge_config

        # The paper's judge, unless the flags describe another: that may not take its settings.
        another = self.judge_model or self.judge_base_url
        judge = load_judge_config(
            self.judge_config or (None if another else "judge"),
            model=self.judge_model,
            base_url=self.judge_base_url,
            api_key=self.judge_api_key,
            temperature=self.judge_temperature,
            reasoning_effort=self.judge_reasoning_effort,
            max_concurrent=getattr(self, "max_concurrent", None),
        )
        is_papers = another and not self.judge_config and judge.model == JUDGE["model"]
        if is_papers and not judge.reasoning_effort:
            logging.getLogger(__name__).warning(
                "With --judge-base-url or --judge-model, the judge is sent no reasoning effort. "
                "For the paper's, add --judge-reasoning-effort high."
            )
        return judge


@dataclass(frozen=True)
class JudgeFlags(JudgeChoice):
    max_concurrent: Annotated[
        int | None, Option(help="Most judge calls in flight. [default: 40]")
    ] = None
    both_orders: Annotated[
        bool, Option("--both-orders", help="Also judge TF with A and B swapped, for the audit.")
    ] = False
    rq_only: RqOnly = False

    def for_plan(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("judge_prompts", "both_orders", "rq_only")}


@dataclass(frozen=True)
class RunFlags:
    types: Annotated[
        list[str] | None,
        Option("--type", help="Only this type of interruption. It can be repeated."),
    ] = None
    samples: Annotated[
        list[str] | None,
        Option(
            "--sample", metavar="ID", help="Only this sample or conversation. It can be repeated."
        ),
    ] = None
    failed_in: Annotated[
        Path | None, Option(metavar="RUN", help="Only the samples that failed in that run.")
    ] = None
    trace: Annotated[
        bool, Option("--trace", help="Keep what is sent and received, for `ihbench show`.")
    ] = False
    limit: Annotated[
        int | None, Option(min=1, help="Only the first N rows, counted epoch by epoch.")
    ] = None
    protocol: Annotated[
        RunProtocol,
        Option(help="paper: unpaced, a session per reply, one A/B order in all epochs."),
    ] = "default"
    overwrite: Annotated[
        bool, Option("--overwrite", help="Start again. The old files are kept as .bak files.")
    ] = False
    dry_run: Annotated[
        bool, Option("--dry-run", help="Estimate requests, tokens, cost and time. Makes no call.")
    ] = False
    max_cost: Annotated[
        float | None, Option(min=0, help="Stop at this many dollars, earlier starts included.")
    ] = None
    allow_missing: Annotated[
        int, Option(min=0, help="Exit 0 with up to N rows missing for each model.")
    ] = 0

    @functools.cached_property
    def selection(self) -> "Selection":
        from ihbench_async.planning.selection import Selection
        from ihbench_async.report.summaries import read_runs

        earlier = read_runs([self.failed_in]).values() if self.failed_in else None
        return Selection.of(self.types or (), self.samples or (), earlier)

    def for_plan(self, *, live: bool = False) -> dict[str, Any]:
        from ihbench_async.planning.selection import Selection
        from ihbench_async.report.summaries import failed_live_samples

        if live:
            failed = frozenset(failed_live_samples(self.failed_in)) if self.failed_in else None
            chosen = Selection.of(self.types or (), self.samples or (), None)
            selection = dataclasses.replace(chosen, failed=failed)
        else:
            selection = self.selection
        names = ("limit", "protocol", "overwrite", "max_cost", "trace")
        return {name: getattr(self, name) for name in names} | {"selection": selection}
