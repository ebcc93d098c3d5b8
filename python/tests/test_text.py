"""Text, prepared by a call or by the loader."""

import pytest
from support import flags, launch, trace, write_text
from tokenizers import Tokenizer

from pretrain_loader import DataError, Loader, prepare

TEXTS = [f"Text {number} is {'very ' * (number % 9)}short." for number in range(300)]


def test_prepared_text_has_the_tokenizers_own_ids(tmp_path):
    text, tokenizer = write_text(tmp_path, TEXTS)
    made = prepare(text, tmp_path / "out", tokenizer=tokenizer, append_eod=True)
    ids = [[*encoding.ids, 256] for encoding in Tokenizer.from_file(tokenizer).encode_batch(TEXTS)]
    assert (made.documents, made.tokens, made.eod_token) == (300, sum(map(len, ids)), 256)
    loader = Loader(data_path=made.path, packing="documents", order="sequential", train_iters=1)
    assert [batch.tokens[0, : batch.targets + 1].tolist() for batch in loader] == ids[:64]
    with pytest.raises(DataError, match="absent.jsonl"):
        prepare([tmp_path / "absent.jsonl"], tmp_path / "other", tokenizer=tokenizer)


@pytest.mark.parametrize("connected", [False, True])
def test_ranks_load_text_as_the_binary_does(plan, connected, tmp_path):
    text, tokenizer = write_text(tmp_path, TEXTS)
    plan |= dict(data_path=text, tokenizer=tokenizer, append_eod=True)
    ours = plan | {"cache_dir": str(tmp_path / "ours")}
    prefix = str(tmp_path / "out")
    ranks = launch("mpirun", 3, "with_text", tmp_path, ours, prefix if connected else None)
    assert ranks == trace(tmp_path, 3, *flags(plan), "--cache-dir", tmp_path / "theirs")


def test_the_text_unit_and_bad_records_reach_prepare_and_the_loader(tmp_path):
    _, tokenizer = write_text(tmp_path, TEXTS)
    verses = tmp_path / "verses.txt"
    verses.write_bytes(b"oak\nash\n\n\xff\n\nelm\n")
    settings = dict(tokenizer=tokenizer, text_unit="paragraph", max_bad_records=1)
    made = prepare(verses, tmp_path / "out", **settings)
    assert (made.documents, made.skipped_records) == (2, 1)
    plan = dict(packing="documents", order="sequential", train_iters=1, cache_dir=tmp_path / "c")
    batch = next(iter(Loader(data_path=verses, append_eod=True, **settings, **plan)))
    assert batch.tokens[0, :7].tolist() == Tokenizer.from_file(tokenizer).encode("oak\nash").ids
    with pytest.raises(DataError, match="verses.txt: line 4"):
        prepare(verses, tmp_path / "other", tokenizer=tokenizer, text_unit="paragraph")
