"""`Loader(config=…)`, alone and on several ranks."""

import json
import os
import shutil

import pytest
from support import flags, launch, lines, trace

import pretrain_loader.torch
from pretrain_loader import Loader, SettingsError


def write_plan(path, settings):
    path.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items()))
    return path


@pytest.mark.parametrize("loader", [Loader, pretrain_loader.torch.Loader])
def test_keywords_override_a_file_as_flags_do(loader, plan, tmp_path):
    in_file = plan | {"epochs": 2, "seed": 5, "checkpoint": "unused", "eod_mask_loss": True}
    config = write_plan(tmp_path / "plan.toml", in_file)
    assert lines(loader(config=config)) == lines(
        Loader(**plan, epochs=2, seed=5, eod_mask_loss=True)
    )

    keywords = {"train_iters": 7, "micro_batch_size": 3}
    (expected,) = trace(tmp_path, 1, "--config", config, *flags(keywords))
    assert lines(loader(config=str(config), **keywords, seed=None)) == expected

    # A keyword counts even where it has the default's value.
    unmasked = loader(config=config, seed=1234, eod_mask_loss=False)
    assert lines(unmasked) == lines(Loader(**plan, epochs=2))


def test_the_files_paths_start_from_it_and_the_keywords_from_here(
    plan, other_corpus, tmp_path, monkeypatch
):
    (tmp_path / "plans").mkdir()
    for suffix in ".bin", ".idx":
        shutil.copy(plan["data_path"] + suffix, tmp_path / f"plans/data{suffix}")
        shutil.copy(other_corpus + suffix, tmp_path / f"data{suffix}")
    write_plan(tmp_path / "plans/plan.toml", plan | {"data_path": "data"})
    monkeypatch.chdir(tmp_path)
    assert lines(Loader(config="plans/plan.toml")) == lines(Loader(**plan))
    overridden = Loader(config="plans/plan.toml", data_path="data")
    assert lines(overridden) == lines(Loader(**plan | {"data_path": other_corpus}))


def test_the_file_is_read_once_so_it_may_be_a_pipe(plan, tmp_path):
    reader, writer = os.pipe()
    os.write(writer, write_plan(tmp_path / "plan.toml", plan).read_bytes())
    os.close(writer)
    assert lines(Loader(config=f"/dev/fd/{reader}")) == lines(Loader(**plan))
    os.close(reader)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (None, "plan.toml: No such file"),
        ("", "plan.toml: it is empty"),
        ("seq_len = 8", "plan.toml: line 1: unknown key `seq_len`; did you mean `seq_length`"),
        ('timeout = "soon"', "plan.toml: TOML parse error at line 1"),
        ("timeout = nan", "--timeout is NaN"),
    ],
)
def test_a_bad_file_is_named(plan, text, words, tmp_path):
    if text is not None:
        (tmp_path / "plan.toml").write_text(text)
    with pytest.raises(SettingsError, match=words):
        Loader(config=tmp_path / "plan.toml", **plan)


def test_a_config_that_is_no_path_is_named(plan):
    with pytest.raises(SettingsError, match="^config: invalid type"):
        Loader(config=plan)


@pytest.fixture(scope="module")
def masked(corpus):
    sizes = dict(seq_length=16, global_batch_size=12, micro_batch_size=2)
    return dict(data_path=corpus, split="9,1", eod_mask_loss=True, **sizes)


@pytest.fixture(scope="module")
def folder(masked, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plans")
    write_plan(folder / "replica.toml", masked | {"tensor_model_parallel_size": 3})
    write_plan(folder / "hasty.toml", masked | {"timeout": 77})
    write_plan(folder / "bad.toml", {"sed": 1})
    return folder


@pytest.fixture(scope="module", params=["torchrun", "mpirun"])
def ranks(request, folder, tmp_path_factory):
    return launch(request.param, 3, "with_plan_files", tmp_path_factory.mktemp("job"), str(folder))


def test_the_group_is_made_by_the_files_settings(ranks, masked, tmp_path):
    assert [rank["one_replica"] for rank in ranks] == [lines(Loader(**masked))] * 3
    assert [rank["overridden"] for rank in ranks] == trace(tmp_path, 3, *flags(masked))
    assert len({rank["placed_seed"] for rank in ranks}) == 1
    assert [rank["timeouts"] for rank in ranks] == [[77, 99]] * 3


@pytest.mark.parametrize(
    ("case", "words"),
    [("missing", "absent.toml"), ("bad", "`sed`"), ("missing_when_placed", "absent.toml")],
)
def test_one_ranks_bad_file_raises_on_all(ranks, case, words):
    first = ranks[0][case]
    assert first["shared"] and "rank 1 on" in first["text"] and words in first["text"], first
    assert [rank[case] for rank in ranks] == [first] * 3


def test_a_rank_that_finds_no_group_reports_its_own_file(folder, tmp_path):
    healthy, faulty = launch("torchrun", 2, "with_a_plan_file_and_no_group", tmp_path, str(folder))
    assert healthy is None
    assert faulty["type"] == "SettingsError" and "absent.toml" in faulty["text"]
    assert not faulty["shared"]
