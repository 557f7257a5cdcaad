import pytest

from tests.analysis.made import random_rows, row, write_ours, write_rows


@pytest.fixture
def base():
    return write_ours("base.jsonl", random_rows())


@pytest.mark.parametrize(
    ("rows", "also_planned", "status", "words"),
    [
        (random_rows(), [], 0, "PASSED"),
        (random_rows(1, tf=0.2), [], 3, "REGRESSED"),
        (random_rows(1), [], 4, "INCONCLUSIVE"),
        (random_rows()[3:], [], 1, "candidate lacks 3 rows"),
        (random_rows(), [("c0_1", 3)], 1, "INCOMPLETE"),
        ([], [("c0_1", 0)], 1, "INCOMPLETE"),
    ],
)
def test_the_exit_status_is_the_contracts(ihbench, base, rows, also_planned, status, words):
    done = ihbench("compare", base, write_ours("new.jsonl", rows, also_planned=also_planned))
    assert (done.status, words in done.out) == (status, True)


@pytest.mark.parametrize(
    "key", ["model", "reasoning_effort", "judge_prompts", "dataset", "rubrics", "baseline"]
)
def test_another_judge_or_dataset_is_refused_unless_forced(ihbench, base, key):
    other = write_ours("new.jsonl", random_rows(), settings={key: "other"})
    assert ihbench("compare", base, other).status == 2
    forced = ihbench("compare", base, other, "--force", "--format", "markdown")
    assert (forced.status, "**Compared by force" in forced.out) == (0, True)


def test_simulated_against_real_is_refused(ihbench, base):
    other = write_ours("new.jsonl", [each | {"simulated": True} for each in random_rows()])
    assert "only one side is simulated" in ihbench("compare", base, other).err


def test_runs_with_no_sample_in_common_are_refused_even_by_force(ihbench, base):
    assert ihbench("compare", base, write_ours("new.jsonl", [row(99)]), "--force").status == 2


@pytest.mark.parametrize("margin", ["5", "-0.1", "nan"])
def test_the_margin_is_a_share(ihbench, base, margin):
    assert ihbench("compare", base, base, "--margin", margin).status == 2


def test_json_has_the_verdict_and_each_sides_counts(ihbench, base):
    found = ihbench("compare", base, base, "--format", "json").json
    assert (found["verdict"], found["differences"]["tf_win_rate"]["value"]) == ("passed", 0)
    assert (found["base"]["judged"], found["candidate"]["simulated"]) == (480, False)


def test_a_folder_of_several_runs_is_not_guessed_at(ihbench, base):
    write_ours("new.jsonl", [row()])
    assert "holds 2 results files" in ihbench("compare", ".", base).err


def test_a_changed_system_prompt_is_only_noted(ihbench):
    sides = [
        write_ours(f"{prompt}.jsonl", random_rows(), responses_settings={"system_prompts": prompt})
        for prompt in "ab"
    ]
    done = ihbench("compare", *sides, "--format", "json")
    assert (done.status, done.json["notes"]) == (0, ["The system prompts differ."])


def test_without_manifests_different_fingerprints_are_refused_unless_forced(ihbench):
    a, b = (write_rows(f"{f}.jsonl", [r | {"fingerprint": f} for r in random_rows()]) for f in "ab")
    statuses = [ihbench("compare", a, *rest).status for rest in ([a], [b], [b, "--force"])]
    assert statuses == [0, 2, 0]


def test_too_few_conversations_are_given_as_the_reason(ihbench):
    path = write_ours("m.jsonl", random_rows(calls=2))
    done = ihbench("compare", path, path)
    assert (done.status, "the sides share 2" in done.out, "epochs" in done.out) == (4, True, False)


def test_two_empty_files_are_incomplete(ihbench):
    assert ihbench("compare", write_rows("a.jsonl", []), write_rows("b.jsonl", [])).status == 1


@pytest.mark.parametrize("other", [0, 1])
def test_a_lone_shard_is_incomplete(ihbench, other):
    rows = random_rows(epochs=1)
    whole = {each["sample_id"]: [0] for each in rows}
    shards = [
        write_ours(f"{i}.jsonl", part, operational={"shard": f"{i}/2"}, plan_of_all_shards=whole)
        for i, part in enumerate((rows[:80], rows[80:]))
    ]
    done = ihbench("compare", shards[0], shards[other])
    assert (done.status, "shard 0/2" in done.out, "ihbench merge" in done.out) == (1, True, True)
