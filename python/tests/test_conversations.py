"""Conversations and prompts, through the package's own calls."""

import pytest
from chat_support import TEMPLATES, assistant, tokenizer_for, user, write_lines

from pretrain_loader import Loader, prepare

DIALOGUES = [[user("Why?"), assistant("So."), user("And?"), assistant(f"{n}.")] for n in range(8)]


@pytest.fixture
def tokenizer(tmp_path):
    return tokenizer_for((TEMPLATES / "qwen2_5.jinja").read_text(), tmp_path / "model")


def test_the_settings_reach_prepare_and_the_loader(tokenizer, tmp_path):
    data = write_lines(tmp_path / "a.jsonl", [{"chat": turns} for turns in DIALOGUES])
    settings = dict(
        tokenizer=tmp_path / "model",
        chat_template=TEMPLATES / "qwen2.jinja",
        train_on="last",
        keys={"messages": "chat"},
    )
    made = prepare(data, tmp_path / "out", **settings)
    plan = dict(packing="documents", order="sequential", global_batch_size=8, seq_length=256)
    for source in (dict(data_path=made.path), dict(data_path=data, **settings)):
        batches = list(Loader(**source, **plan, cache_dir=tmp_path / "cache"))
        targets = [batch.labels[batch.labels != -100].tolist() for batch in batches]
        assert [tokenizer.decode(ids) for ids in targets] == [f"{n}.<|im_end|>" for n in range(8)]
        assert sum(map(len, targets)) == made.targets
    assert made.target_share == made.targets / made.tokens
    assert made.lengths["median"] <= made.tokens / 8 <= made.lengths["longest"]


def test_tokens_need_no_tokenizer_and_masked_windows_are_warned_of(tmp_path, caplog):
    records = [{"input_ids": [n, 7, 8], "labels": [-100, -100, 8]} for n in range(40)]
    made = prepare(write_lines(tmp_path / "a.jsonl", records), tmp_path / "out")
    assert (made.tokens, made.targets) == (120, 40)
    Loader(data_path=made.path, seq_length=4, global_batch_size=2, packing="documents")
    assert "--packing" not in caplog.text
    Loader(data_path=made.path, seq_length=4, global_batch_size=2)
    assert "give --packing documents, with --max-tokens-per-micro-batch" in caplog.text


def test_prompts_come_as_records_and_resume(tmp_path):
    prompts = [{"prompt": [user(f"{n} + 1?")], "answer": n + 1} for n in range(24)]
    data = write_lines(tmp_path / "a.jsonl", prompts)
    plan = dict(data_path=data, as_records=True, global_batch_size=4, micro_batch_size=4)
    plan |= dict(cache_dir=tmp_path / "cache")

    def entries(loader):
        return [record.entry for batch in loader for record in batch.records]

    whole = entries(Loader(**plan))
    assert whole != prompts and sorted(whole, key=lambda entry: entry["answer"]) == prompts
    assert entries(Loader(**plan, start_step=2)) == whole[8:]
