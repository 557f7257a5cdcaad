from collections import Counter

import pyarrow.parquet
import pytest

from ihbench_async import UsageError, load_dataset
from ihbench_async.dataset import audio_cache
from ihbench_async.dataset.model import clip_paths
from tests.dataset.parquet_files import write_parquet


def clips(dataset):
    return {clip: path.read_bytes() for clip, path in clip_paths(dataset).items()}


@pytest.mark.parametrize("row_group_size", [None, 1])
def test_parquet_and_jsonl_give_the_same_dataset_and_bytes(dataset, tmp_path, row_group_size):
    jsonl = load_dataset(dataset)
    parquet = load_dataset(write_parquet(dataset, tmp_path / "hub", row_group_size))
    assert parquet.conversations == jsonl.conversations
    assert [parquet.baseline(s) for s in jsonl.samples] == [
        jsonl.baseline(s) for s in jsonl.samples
    ]
    assert clips(parquet) == clips(jsonl)


def test_loading_reads_no_audio_column(dataset, tmp_path, monkeypatch):
    folder, read, asked = (
        write_parquet(dataset, tmp_path / "hub"),
        pyarrow.parquet.ParquetFile.iter_batches,
        [],
    )

    def watched(self, size, columns, **options):
        asked.extend(columns)
        return read(self, size, columns=columns, **options)

    monkeypatch.setattr(pyarrow.parquet.ParquetFile, "iter_batches", watched)
    load_dataset(folder, audio_cache=tmp_path / "cache")
    assert "system_message" in asked
    assert not any("audio" in column for column in asked)
    assert not (tmp_path / "cache").exists()


def test_the_cache_is_reused_and_a_damaged_copy_is_made_again(dataset, tmp_path, monkeypatch):
    parquet = load_dataset(write_parquet(dataset, tmp_path / "hub"), audio_cache=tmp_path / "cache")
    whole, paths = clips(parquet), clip_paths(parquet)
    paths["alpha", 1].write_bytes(bytes(len(whole["alpha", 1])))
    paths["beta", 3].unlink()
    assert clips(parquet) == whole
    monkeypatch.delattr(audio_cache, "read_clips")
    assert clips(parquet) == whole


def test_a_turn_without_audio_is_named(dataset, tmp_path):
    (dataset / "audio/beta/3.wav").unlink()
    with pytest.raises(UsageError, match="conversation beta: user_turn_2_audio holds no audio"):
        clip_paths(load_dataset(write_parquet(dataset, tmp_path / "hub")))


def test_a_file_that_is_not_parquet_is_named(tmp_path):
    (tmp_path / "conversations.parquet").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(UsageError, match=r"conversations\.parquet: not readable as parquet"):
        load_dataset(tmp_path)


def test_the_real_excerpt(excerpt):
    dataset = load_dataset(excerpt)
    assert Counter(sample.interruption_type for sample in dataset.samples) == {
        "filler": 5,
        "correction": 4,
        "normal": 3,
        "topic_switch": 3,
        "pushback": 2,
        "impatient": 1,
    }
    assert all(dataset.baseline(sample) for sample in dataset.samples)
    rows = pyarrow.parquet.read_table(excerpt / "conversations.parquet").to_pylist()
    assert clips(dataset) == {
        (row["conversation_id"], 2 * turn - 1): row[f"user_turn_{turn}_audio"]["bytes"]
        for row in rows
        for turn in range(1, row["num_turns"] + 1)
    }


def test_a_rubric_in_parquet_may_leave_out_its_tf_criterion(dataset, tmp_path):
    path = write_parquet(dataset, tmp_path / "hub") / "conversations.parquet"
    pyarrow.parquet.write_table(
        pyarrow.parquet.read_table(path).drop_columns("turn_1_tf_rubric"), path
    )
    first, second = load_dataset(path).samples[:2]
    assert (first.id, first.tf_criterion, len(first.rq_criteria)) == ("alpha_1", None, 2)
    assert second.tf_criterion == "RUBRIC: moves on from step 2"
