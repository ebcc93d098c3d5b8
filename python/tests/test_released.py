"""The `state_dict`s that releases have given. They lie in trainers' checkpoints: never edit one."""

import json

from support import ROOT, write_documents

from pretrain_loader import BatchSampler, Loader

STORED = json.loads((ROOT / "tests/it/stored/state-dicts-v1.json").read_text())
PLAN = dict(global_batch_size=6, micro_batch_size=3, epochs=2, seed="random", rank=0, world_size=1)


def test_a_loaders_state_resumes_to_its_batches(tmp_path):
    documents = [range(first, first + 10) for first in range(0, 100, 10)]
    loader = Loader(data_path=write_documents(tmp_path / "web", documents), seq_length=4, **PLAN)
    loader.load_state_dict(STORED["loader"]["state"])
    assert loader.state_dict().keys() == STORED["loader"]["state"].keys()
    assert [batch.tokens[:, 0].tolist() for batch in loader] == STORED["loader"]["rest"]


def test_a_samplers_state_resumes_to_its_indices():
    sampler = BatchSampler(20, **PLAN)
    sampler.load_state_dict(STORED["sampler"]["state"])
    assert list(sampler) == STORED["sampler"]["rest"]
