import pytest
from forked import preload
from reference import write_uneven

preload(
    "reference",
    "pretrain_loader.accelerate",
    "pretrain_loader.huggingface",
    "pretrain_loader.lightning",
    "transformers.models.llama.modeling_llama",
)


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """Its validation has 7 samples, from two sources."""
    folder = tmp_path_factory.mktemp("uneven")
    valid = [
        write_uneven(folder / f"{name}.ds", count, count) for name, count in [("a", 3), ("b", 4)]
    ]
    return dict(
        data_path=write_uneven(folder / "train.ds", 100, 0),
        valid_data_path=[1, valid[0], 1, valid[1]],
        packing="documents",
        seq_length=24,
        seed=42,
    )
