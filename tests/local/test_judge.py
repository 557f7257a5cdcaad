"""The local judge, on a tiny random model."""

import pytest

from ihbench_async import evaluate, load_dataset
from ihbench_async.backends.local.choosing import Chosen
from ihbench_async.config.loading import load_judge_config
from ihbench_async.errors import UsageError
from ihbench_async.judging.judge import checked_judge_config
from ihbench_async.judging.local import LocalJudge
from ihbench_async.judging.questions import Prompts, Questions
from ihbench_async.usage import Usage
from tests.local.tiny_models import text_model
from tests.support import model_config

pytestmark = pytest.mark.anyio


class Leaning:
    """In place of the queue: gives the first option the probability that `lean` says."""

    def __init__(self, lean):
        self._lean = lean

    async def submit(self, choice):
        first = self._lean(choice.request.turns[-1].text)
        return Chosen([first, 1 - first], Usage(input_tokens=1))


async def verdict(dataset, kind, lean, epoch=0):
    loaded = load_dataset(dataset)
    question = Questions(loaded, Prompts(None), "default").about(
        kind, loaded.samples[0], epoch, "Hi"
    )
    return question.verdict(await LocalJudge(Leaning(lean)).ask(question))


@pytest.mark.parametrize("epoch", [0, 1])
async def test_the_more_probable_letter_wins(dataset, epoch):
    fields = await verdict(dataset, "tf", lambda _: 0.3, epoch)
    assert fields["tf_choice"] == "B"
    assert fields["tf_win_score"] == (fields["tf_model_position"] == "B")


async def test_each_criterion_is_asked_by_itself(dataset):
    fields = await verdict(dataset, "rq", lambda asked: 0.9 if asked.endswith("brief") else 0.2)
    assert [each["met"] for each in fields["rq_assessments"]] == [False, True]
    assert (fields["rq_pass"], fields["rq_score"]) == (False, 0.5)


async def test_options_that_begin_with_one_token_are_not_scored(sim, dataset, tmp_path):
    tiny = text_model(tmp_path / "judge", "llama", max_position_embeddings=4096)  # reads bytes
    judge = {"model": str(tiny.folder), "local": True}
    outcome = await evaluate(
        model_config(sim), judge_config=judge, dataset=dataset, output_dir=tmp_path, limit=1
    )
    assert "begin with one token" in outcome.missing[0].reason


def test_an_endpoints_settings_are_refused():
    config = load_judge_config("judge-local", base_url="http://localhost:8000/v1")
    with pytest.raises(UsageError, match="no use for `base_url`"):
        checked_judge_config(config, needs_key=False)
