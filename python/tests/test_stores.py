"""Data in an object store."""

import pytest
from support import lines

from pretrain_loader import DataError, Loader


@pytest.mark.parametrize(
    "settings", [{}, {"packing": "shuffled-documents", "max_requests": 8}, {"fetch": "whole"}]
)
def test_a_url_gives_the_batches_of_the_path(plan, remote_plan, settings, tmp_path):
    found = lines(Loader(**remote_plan, **settings, cache_dir=tmp_path))
    assert found and found == lines(Loader(**plan, **settings))


def test_a_state_of_the_disk_resumes_on_the_store(plan, remote_plan):
    local, remote = Loader(**plan, start_step=5), Loader(**remote_plan)
    remote.load_state_dict(local.state_dict())
    assert next(iter(remote)).step == 5
    assert remote.batch_at(7).tokens.tolist() == local.batch_at(7).tokens.tolist()


def test_a_missing_object_is_named(remote_plan):
    with pytest.raises(DataError, match="s3://bucket/nothing"):
        Loader(**{**remote_plan, "data_path": "s3://bucket/nothing"})
