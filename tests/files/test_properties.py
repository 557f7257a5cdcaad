import csv
import io
import json
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from ihbench_async import IHBenchError, load_dataset
from ihbench_async.config.loading import load_model_config
from ihbench_async.files.reading import read_records
from ihbench_async.files.tables import read_table
from ihbench_async.store.results import read_results
from tests.files.test_saved_forms import RESULTS, TEXT_FORMS
from tests.support import conversation

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**53), 2**53) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)
ROWS = st.lists(st.dictionaries(st.text("abc", min_size=1), VALUES, max_size=3), min_size=1)
FORMS = st.sampled_from(list(TEXT_FORMS.values()))
READERS = st.sampled_from(
    [load_dataset, read_results, load_model_config, lambda path: read_table(path, ["model"])]
)


@given(ROWS, FORMS, st.booleans())
def test_any_rows_come_back_as_they_were_saved(rows, save, as_array):
    items = [rows] if as_array else rows
    Path("f").write_bytes(save("".join(json.dumps(i, ensure_ascii=False) + "\n" for i in items)))
    faults = []
    assert ([each.fields for each in read_records(Path("f"), faults)], faults) == (rows, [])


@given(st.lists(st.text('ab ,;"\né').map("<{}>".format), min_size=1), st.sampled_from(",;\t"))
def test_any_cells_come_back_as_they_were_saved(names, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([["model", "tf"], *([n, 1] for n in names)])
    Path("f").write_bytes(text.getvalue().encode())
    assert [row.fields["model"] for row in read_table(Path("f"), ["model"])] == names


def read_or_name_the_file(read):
    try:
        return read(Path("spoilt")) is not None
    except IHBenchError as error:
        return "spoilt" in str(error)


@given(READERS, st.binary() | st.text('{}[]":,&*!-?a1 \n').map(str.encode))
def test_any_bytes_are_read_or_refused_by_name(read, content):
    Path("spoilt").write_bytes(content)
    assert read_or_name_the_file(read)


@given(st.data(), VALUES)
def test_any_value_in_any_field_is_read_or_refused_by_name(data, value):
    samples = [
        (load_dataset, conversation("c", ["filler", "normal"])),
        (read_results, dict(RESULTS[0])),
        (
            load_model_config,
            {"backend": "openai", "model": "m", "base_url": "", "prices": {"input": 1}},
        ),
    ]
    read, record = data.draw(st.sampled_from(samples))
    node = record
    while True:
        key = data.draw(st.sampled_from(list(node if type(node) is dict else range(len(node)))))
        if not isinstance(node[key], dict | list) or data.draw(st.integers(0, 3)) == 0:
            break
        node = node[key]
    node[key] = value
    Path("spoilt").write_text(json.dumps(record))
    assert read_or_name_the_file(read)
