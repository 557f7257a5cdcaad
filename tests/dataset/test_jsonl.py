from collections import Counter
from pathlib import Path

import pytest

from ihbench_async import UsageError, load_dataset
from ihbench_async.audio.cache import inspect_clips
from ihbench_async.dataset.model import (
    INTERRUPTION_TYPES,
    baselines_digest,
    check_tf_inputs,
    clip_paths,
    conversations_digest,
    rubrics_digest,
    system_prompts_digest,
)
from tests.support import read_rows, write_rows


def edited(dataset, edit):
    rows = read_rows(dataset / "conversations.jsonl")
    edit(rows)
    write_rows(dataset / "conversations.jsonl", rows)
    return dataset


def test_a_sample_is_an_interruption_with_a_rubric(dataset):
    loaded = load_dataset(edited(dataset, lambda rows: rows[0]["rubrics"].pop(0)))
    assert [(each.id, each.interruption_type, each.depth) for each in loaded.samples] == [
        ("alpha_5", "pushback", 2),  # the interruption with no rubric still counts for depth
        ("alpha_7", "correction", 3),
        ("beta_3", "normal", 1),
        ("beta_5", "impatient", 2),
    ]


def test_the_toolkits_other_spellings_read_the_same(dataset):
    before = load_dataset(dataset).conversations

    def respell(rows):
        rows[0]["domain"] = "Testing"
        rows[0]["rubrics"] = [
            {"message_index": rubric.pop("interrupting_user_message_index"), "rubric": rubric}
            for rubric in rows[0]["rubrics"]
        ]
        cut, interruption = rows[0]["conversation_history"][:2]
        interruption["interruption_spec"]["truncated_assistant_utterance"] = cut["content"]
        cut["content"] = cut.pop("original_content")

    assert load_dataset(edited(dataset, respell)).conversations == before


def test_every_fault_is_named_with_its_line_and_field(dataset):
    def spoil(rows):
        rows.append(rows[1] | {"id": "../up"})
        rows.append(dict(rows[1]))
        rows.append({"id": "gamma", "conversation_history": []})
        rows[0]["rubrics"][0]["interrupting_user_message_index"] = 3

    with pytest.raises(UsageError) as error:
        load_dataset(edited(dataset, spoil))
    assert [fault.split("conversations.jsonl:")[1] for fault in error.value.faults] == [
        "1: rubrics.0: message 3 is not an interrupting user turn",
        "3: id: '../up' can't be a folder's name, which its audio needs",
        "4: id: 'beta' is also at " + str(dataset) + "/",
        "5: system_message: missing",
    ]


def test_a_baseline_is_looked_up_by_epoch_and_then_by_sample(dataset):
    rows = [
        {"sample_id": "alpha_1_epoch1", "response": "of epoch 1"},
        {"conversation_id": "alpha", "interrupting_user_message_index": 1, "response": "plain"},
    ]
    write_rows(dataset / "mine.jsonl", rows)
    loaded = load_dataset(dataset, baseline_responses=dataset / "mine.jsonl")
    first, second = loaded.samples[:2]
    assert [loaded.baseline(first, epoch) for epoch in (0, 1)] == ["plain", "of epoch 1"]
    with pytest.raises(UsageError, match="no baseline reply for alpha_5"):
        check_tf_inputs(loaded, [(first, 0), (second, 0)])


def test_stored_runs_depend_on_these_digests(dataset):
    loaded = load_dataset(dataset)
    digests = [each(loaded) for each in (conversations_digest, rubrics_digest, baselines_digest)]
    assert digests == ["b0fb4ef571df38c1", "b084c0019c3f018c", "68eb27dc5c9a2d6a"]
    assert system_prompts_digest(loaded) == "47bae8621623e364"


def test_the_bundled_sample_is_small_voiced_and_covers_every_type():
    sample = load_dataset("sample")
    check_tf_inputs(sample, [(each, 0) for each in sample.samples])
    clips = inspect_clips(clip_paths(sample))
    assert len({each.domain for each in sample.conversations}) == 6
    kinds = Counter(each.interruption_type for each in sample.samples)
    assert kinds == dict.fromkeys(INTERRUPTION_TYPES, 6)
    folder = Path(next(iter(clips.values())).path).parents[2]
    assert sum(path.stat().st_size for path in folder.rglob("*")) < 2_000_000
    assert "model-written" in (folder / "README.md").read_text()
