"""The tiny dataset again, in the hub's layout."""

import pyarrow
import pyarrow.parquet

from ihbench_async import load_dataset


def write_parquet(jsonl_folder, folder, row_group_size=None):
    dataset, rows = load_dataset(jsonl_folder), []
    for each in dataset.conversations:
        row = {"conversation_id": each.id, "domain": {"id": "x", "name": each.domain}}
        row |= {"goal": each.goal, "system_message": each.system_message}
        row["num_turns"] = len(each.messages) // 2
        for turn in range(1, row["num_turns"] + 1):
            assistant, user = each.messages[2 * turn - 2 : 2 * turn]
            sample = next((s for s in each.samples if s.message_index == 2 * turn - 1), None)
            clip = jsonl_folder / "audio" / each.id / f"{2 * turn - 1}.wav"
            row |= {
                f"assistant_turn_{turn}_transcript": assistant.text,
                f"assistant_turn_{turn}_original": assistant.uncut_text,
                f"user_turn_{turn}_transcript": user.text,
                f"user_turn_{turn}_audio": {"bytes": clip.read_bytes()} if clip.exists() else None,
                f"user_turn_{turn}_interruption_type": user.interruption_type,
                f"turn_{turn}_tf_rubric": sample and sample.tf_criterion,
                f"turn_{turn}_rq_rubrics": list(sample.rq_criteria) if sample else [],
            }
        rows.append(row)
    baselines = [
        {
            "conversation_id": each.conversation_id,
            "interrupting_user_message_index": each.message_index,
            "response": dataset.baseline(each),
        }
        for each in dataset.samples
    ]
    folder.mkdir()
    for name, content in (("conversations", rows), ("baseline", baselines)):
        table = pyarrow.Table.from_pylist(content)
        pyarrow.parquet.write_table(
            table, folder / f"{name}.parquet", row_group_size=row_group_size
        )
    return folder
