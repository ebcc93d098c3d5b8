"""The peers' own files, which `PRETRAIN_LOADER_FIXTURES` holds."""

import hashlib
import json

import numpy as np
import pytest
from support import FIXTURES, flags, lines, trace

import pretrain_loader.torch
from pretrain_loader import IGNORE_LABEL, Loader


def cases(peer):
    return json.loads((FIXTURES / peer / "expected.json").read_text())["cases"]


@pytest.mark.parametrize(
    "peer", ["datatrove", "fairseq", "litdata", "llmc", "mds", "megatron", "nanogpt", "npy", "olmo"]
)
def test_every_format_gives_its_writers_tokens(peer, tmp_path):
    for case in cases(peer):
        path = FIXTURES / peer / case["open"]
        dtype = case["dtype"]
        loader = Loader(valid_data_path=path, dtype=dtype, train_iters=0, cache_dir=tmp_path)
        tokens = np.concatenate([batch.tokens[0] for batch in loader.validation()])
        stream = tokens[: case["token_count"]].astype("<u4")
        assert hashlib.sha256(stream).hexdigest() == case["sha256_u32le"]


@pytest.mark.parametrize("path", ["datatrove/loss", "webdataset/npy"])
def test_loss_masks_and_tars_equal_the_binarys_trace(path, tmp_path):
    plan = dict(data_path=FIXTURES / path, split="9,1", seq_length=32, micro_batch_size=4)
    plan |= dict(global_batch_size=8, cache_dir=tmp_path / "cache")
    for views in False, True:
        assert [lines(Loader(**plan, views=views))] == trace(tmp_path, 1, *flags(plan))
    assert any(IGNORE_LABEL in batch.labels for batch in Loader(**plan)) == ("loss" in path)


@pytest.mark.parametrize("kind", [Loader, pretrain_loader.torch.Loader])
def test_records_are_members_with_their_manifest_lines(kind, tmp_path):
    (case,) = cases("nemo_tarred")
    loader = kind(
        data_path=FIXTURES / "nemo_tarred/audio_{0..3}.tar",
        manifest=FIXTURES / "nemo_tarred/tarred_audio_manifest.json",
        global_batch_size=8,
        micro_batch_size=4,
        no_drop_last=True,
        cache_dir=tmp_path,
    )
    batches = list(loader)
    rows = [record for batch in batches for record in batch.records]
    found = [
        (record.member, hashlib.sha256(record.data).hexdigest(), record.entry["text"])
        for record in rows
        if record
    ]
    assert sorted(found) == sorted(
        (record["member"], record["sha256"], record["text"]) for record in case["records"]
    )
    assert rows.count(None) == 5 and tuple(batches[0].tokens.shape) == (4, 0)
