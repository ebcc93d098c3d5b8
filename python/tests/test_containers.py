"""The files that `datasets` and pyarrow write give what the same records give as JSON lines."""

import datetime
import json

import datasets
import pyarrow
import pyarrow.feather
import pyarrow.parquet
import pytest
from chat_support import (
    CONVERSATIONS,
    TEMPLATES,
    TURNS,
    assistant,
    call,
    prepared,
    tokenizer_for,
    with_tools,
    write_lines,
)
from support import BINARY, run

PARTS = {"role": "user", "content": [{"type": "text", "text": "In parts"}]}
RECORDS = {
    # Its messages have different keys, so a table gives some of them nulls.
    "structures": [
        with_tools(call("", {"city": "Oslo"})),
        with_tools(call(None, {"days": 3})),
        {"messages": TURNS},
    ],
    # Its contents have different types, so `datasets` keeps each message as JSON.
    "mixed types": [*CONVERSATIONS.values(), {"messages": [PARTS, assistant("Fine")]}],
    "pairs": [{"prompt": TURNS[:1], "chosen": TURNS[1:2], "rejected": TURNS[3:4]}] * 3,
    "tokens": [{"input_ids": [n, 7, 8], "labels": [-100, 7, 8]} for n in range(40)],
}


def saved_in_every_way(dataset, folder):
    dataset.save_to_disk(folder / "saved", num_shards=2)
    dataset.to_parquet(folder / "a.parquet")
    pyarrow.feather.write_feather(dataset.data.table, folder / "a.arrow", "uncompressed")
    return [folder / name for name in ("saved", "a.parquet", "a.arrow")]


@pytest.mark.parametrize("kind", RECORDS)
def test_a_dataset_gives_the_documents_of_its_lines(kind, tmp_path):
    tokenizer_for((TEMPLATES / "llama3_1.jinja").read_text(), tmp_path / "model")
    flags = [] if kind == "tokens" else ["--tokenizer", tmp_path / "model"]
    lines = write_lines(tmp_path / "a.jsonl", RECORDS[kind])
    expected = prepared(lines, tmp_path / "lines", *flags)
    assert len(expected) == len(RECORDS[kind]) * (2 if kind == "pairs" else 1)

    if kind == "mixed types":
        as_json = datasets.List(datasets.Json())
        features = datasets.Features(messages=as_json, tools=as_json)
        rows = [{"tools": None} | record for record in RECORDS[kind]]
        dataset = datasets.Dataset.from_list(rows, features)
    else:
        dataset = datasets.Dataset(pyarrow.Table.from_pylist(RECORDS[kind]))
    for nth, path in enumerate(saved_in_every_way(dataset, tmp_path)):
        assert prepared(path, tmp_path / str(nth), *flags) == expected, path.name


def test_a_row_is_a_record_with_all_its_columns(tmp_path):
    truth = {"answer": "42", "tries": None, "tests": [[1, 2], []]}
    rows = [
        {"prompt": TURNS[:1], "truth": truth, "id": -(2**40), "score": 0.25, "hard": True},
        {"prompt": [], "truth": None, "id": None, "score": 1e-9, "hard": False},
    ]
    table = pyarrow.Table.from_pylist(rows)
    table = table.append_column("day", [[datetime.date(2020, 1, 2)] * 2])
    table = table.append_column("kind", [pyarrow.array(["sum", "sum"]).dictionary_encode()])
    expected = [row | {"day": "2020-01-02T00:00:00", "kind": "sum"} for row in rows]
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    pyarrow.feather.write_feather(table, tmp_path / "a.arrow", "uncompressed")
    for name in ("a.parquet", "a.arrow"):
        data = ["--as-records", "--data-path", tmp_path / name, "--cache-dir", tmp_path / "cache"]
        plan = ["--order", "sequential", "--global-batch-size", 2, "--step", 0]
        step = json.loads(run(BINARY, "show", "--json", *data, *plan))
        assert [record["entry"] for record in step["records"]] == expected, name
