"""Files that were pasted from a web page, typed by several people, or copied in part."""

from pathlib import Path

import pytest

from ihbench_async import IHBenchError, UsageError, summarize
from ihbench_async.analysis.scores import domain_names
from ihbench_async.config.loading import load_model_config


@pytest.mark.parametrize(
    "line",
    [
        "model:\xa0m",
        "model: \xa0m",
        "model: m\xa0",
        "model\xa0: m",
        "\xa0\xa0model: m",
        "model: m\u200b",
    ],
)
def test_an_odd_space_in_yaml_is_named(line):
    Path("m.yaml").write_text(f"backend: openai\n{line}\n", encoding="utf-8")
    with pytest.raises(UsageError, match=r"m.yaml:2: has a .*space"):
        load_model_config("m.yaml")


def test_an_odd_space_inside_text_is_the_writers():
    Path("m.yaml").write_text("backend: openai\nmodel: m\nvoice: a\xa0b\n", encoding="utf-8")
    assert load_model_config("m.yaml").voice == "a\xa0b"


def test_spellings_of_a_domain_are_one_domain():
    spellings = ["Caf\xe9 bar", "Caf\xe9 bar", "cafe\u0301_bar ", "Bank"]
    assert set(domain_names(spellings).values()) == {"Caf\xe9 bar", "Bank"}


def test_an_empty_results_file_is_refused():
    Path("r.jsonl").touch()
    with pytest.raises(IHBenchError, match="holds no results"):
        summarize("r.jsonl")
