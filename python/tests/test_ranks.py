"""Several ranks, under the real launchers."""

import json
import logging
import shlex
import sys

import jobs
import pytest
import torch.distributed.checkpoint as dcp
from support import LAUNCHERS, flags, job_command, launch, lines, results, run, trace

from pretrain_loader import Loader, SettingsError

TRANSPORTS = ["torchrun", "mpirun"]


@pytest.fixture(scope="module")
def masked(corpus):
    sizes = dict(seq_length=16, global_batch_size=12, micro_batch_size=2)
    return dict(data_path=corpus, split="9,1", eod_mask_loss=True, **sizes)


@pytest.fixture(scope="module", params=TRANSPORTS)
def ranks(request, masked, tmp_path_factory):
    return launch(request.param, 3, "with_group", tmp_path_factory.mktemp("job"), masked)


def test_each_rank_gets_the_binarys_batches(ranks, masked, tmp_path):
    expected = trace(tmp_path, 3, *flags(masked))
    assert [rank["lines"] for rank in ranks] == expected
    assert [rank["reversed"] for rank in ranks] == expected[::-1]


def test_validation_has_the_same_bits_as_on_one_rank(ranks, masked):
    alone = jobs.validation_loss(Loader(**masked))
    assert [rank["validation"] for rank in ranks] == [alone] * 3


def test_the_ranks_of_a_replica_share_batches_and_count_once(ranks, masked):
    alone = lines(Loader(**masked)), jobs.validation_loss(Loader(**masked))
    assert [(rank["one_replica"], rank["one_replica_validation"]) for rank in ranks] == [alone] * 3


def test_a_random_seed_is_shared(ranks):
    assert len({rank["seed"] for rank in ranks}) == 1
    assert sorted(index for rank in ranks for (index,) in rank["sampled"]) == list(range(30))


def test_one_ranks_wish_stops_all_a_step_later(ranks):
    assert [rank["stop_step"] for rank in ranks] == [5, 5, 5]


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("differing", ["--seq-length", "rank 1 on", "has 8"]),
        ("misspelt", ["rank 2 on", "unknown field `sed`"]),
        ("missing", ["rank 1 on", "/no/such"]),
        ("same_rank", ["3 have rank 0"]),
        ("resumed_apart", ["the current step", "rank 2 on"]),
        ("lengths", ["the dataset's length"]),
    ],
)
def test_one_ranks_fault_raises_on_all(ranks, case, words):
    first = ranks[0][case]
    assert first["shared"] and all(word in first["text"] for word in words), first
    assert [rank[case] for rank in ranks] == [first] * 3


@pytest.mark.parametrize("launcher", TRANSPORTS)
def test_a_late_rank_is_named_and_ctrl_c_ends_the_wait_for_it(launcher, plan, tmp_path):
    for rank in launch(launcher, 3, "with_a_late_rank", tmp_path, plan, str(tmp_path))[::2]:
        assert rank["late"]["type"] == "JobError"
        assert (
            rank["late"]["text"].count("rank 1 on") == rank["late"]["text"].count(" on ") - 1 == 1
        )
        assert "out of step" in rank["after"]["text"]
        assert rank["interrupted_at"] == 0


def test_an_open_collective_keeps_no_process_from_ending(plan, tmp_path):
    _, left = launch("torchrun", 2, "with_a_rank_that_gives_up", tmp_path, plan)
    assert "lost another rank" in left["text"]


def test_a_closed_loaders_group_is_not_used(ranks):
    assert all("the loader is closed" in rank["closed"]["text"] for rank in ranks)


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_torchs_groups_and_its_checkpoints(masked, tmp_path):
    ranks = launch("torchrun", 3, "with_torch", tmp_path, masked, str(tmp_path / "saved"))
    assert [rank["calls_on_world"] for rank in ranks] == [0, 0, 0]
    assert ranks[0]["alone"] == lines(Loader(**masked))
    assert [rank["pair"] for rank in ranks[1:]] == trace(tmp_path, 2, *flags(masked))
    assert "2 of the 3 ranks" in ranks[1]["ambiguous"]["text"]

    longer = Loader(**masked, epochs=2)
    dcp.load({"loader": longer}, checkpoint_id=tmp_path / "saved")
    assert lines(longer) == lines(Loader(**masked, epochs=2, start_step=longer.steps_per_epoch))


def check_with_no_group(ranks, plan, folder):
    assert [rank["place"] for rank in ranks] == [[0, 3], [1, 3], [2, 3]]
    assert [rank["lines"] for rank in ranks] == trace(folder, 3, *flags(plan))
    for rank, masked in zip(ranks, trace(folder, 3, *flags(plan), "--eod-mask-loss"), strict=True):
        assert rank["masked_labels"] == masked[0]["labels"]
        assert all("give group=" in refusal["text"] for refusal in rank["refusals"])
        assert rank["imported"] == []


@pytest.mark.parametrize("launcher", TRANSPORTS)
def test_with_no_group_only_what_needs_one_raises(launcher, plan, tmp_path):
    check_with_no_group(launch(launcher, 3, "with_no_group", tmp_path, plan), plan, tmp_path)


def test_srun_gives_the_rank(slurm, plan, tmp_path):
    run("srun", "-n", 3, *job_command("with_no_group", tmp_path, plan), env=slurm)
    check_with_no_group(results(tmp_path, 3), plan, tmp_path)


def test_an_mpi_world_that_srun_did_not_join_is_refused(slurm, plan, tmp_path):
    # With these, Open MPI would refuse to start by itself.
    hidden = ["env", "-u", "SLURM_JOBID", "-u", "SLURM_JOB_ID", "-u", "SLURM_NODELIST"]
    run("srun", "-n", 2, *hidden, *job_command("with_mpi_world", tmp_path, plan), env=slurm)
    assert all("wrong launcher" in rank["text"] for rank in results(tmp_path, 2))


def test_torchrun_counts_even_within_another_launcher(plan, monkeypatch):
    outer = dict(OMPI_COMM_WORLD_SIZE="2", OMPI_COMM_WORLD_RANK="1")
    for name, value in dict(outer, TORCHELASTIC_RUN_ID="1", WORLD_SIZE="6", RANK="4").items():
        monkeypatch.setenv(name, value)
    loader = Loader(**plan)
    assert (loader.rank, loader.world_size) == (4, 6)


def test_a_size_with_no_rank_is_not_guessed_at(plan, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(SettingsError, match="WORLD_SIZE is 2, but RANK"):
        Loader(**plan)


@pytest.mark.parametrize("variable", ["PALS_RANKID", "PMIX_RANK"])
def test_a_rank_with_no_size_is_not_guessed_at(plan, monkeypatch, variable):
    monkeypatch.setenv(variable, "5")
    with pytest.raises(SettingsError, match=f"{variable} is 5.* give rank and world_size"):
        Loader(**plan)
    assert Loader(**plan, rank=5, world_size=6).rank == 5


def test_a_place_from_the_environment_is_logged(plan, monkeypatch, caplog):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with caplog.at_level(logging.INFO, "pretrain_loader"):
        Loader(**plan)
    assert "rank 1 of 2, by RANK=1 and WORLD_SIZE=2" in caplog.text


class Probe:
    """A shell command that notes the place which a loader takes."""

    def __init__(self, folder, plan):
        self.file = folder / "places"
        script = folder / "probe.py"
        script.write_text(
            "from pretrain_loader import Loader\n"
            f"loader = Loader(**{json.loads(json.dumps(plan, default=str))})\n"
            f"with open({str(self.file)!r}, 'a') as file:\n"
            "    print(f'{loader.rank}/{loader.world_size}', file=file)\n"
        )
        self.command = shlex.join([sys.executable, str(script)])

    def places(self):
        found = sorted(self.file.read_text().split())
        self.file.unlink()
        return found


@pytest.fixture
def probe(tmp_path, plan):
    return Probe(tmp_path, dict(plan, micro_batch_size=1))


def on_task(number, command):
    return ["bash", "-c", f"[ $SLURM_PROCID != {number} ] || {command}"]


def test_the_shell_of_srun_pty_is_alone_but_real_tasks_are_not(slurm, probe):
    def at_a_terminal(*command):
        srun = shlex.join(["srun", "-n", "4", "--mpi=pmi2", "--pty", *command])
        run("script", "-qec", srun, "/dev/null", env=slurm)
        return probe.places()

    def typed(command):
        return at_a_terminal(*on_task(0, f"bash --norc -ic {shlex.quote(command + '; :')}"))

    assert typed(probe.command) == ["0/1"]
    assert typed(f"srun --overlap -n 2 {probe.command}") == ["0/2", "1/2"]
    assert at_a_terminal("bash", "-c", f"{probe.command}; :") == ["0/4", "1/4", "2/4", "3/4"]


def test_a_job_inherits_no_place_from_the_rank_that_submitted_it(slurm, probe):
    def submit(tasks, command):
        return f"sbatch --wait -n {tasks} --output=/dev/null --wrap {shlex.quote(command)}"

    run("srun", "-n", 4, "--mpi=pmi2", *on_task(1, submit(1, probe.command)), env=slurm)
    assert probe.places() == ["0/1"]
    from_rank_1 = f"[ $OMPI_COMM_WORLD_RANK != 1 ] || {submit(2, f'srun {probe.command}')}"
    run(*LAUNCHERS["mpirun"](4), "bash", "-c", from_rank_1, env=slurm)
    assert probe.places() == ["0/2", "1/2"]


def test_a_spawner_within_a_step_gives_the_places(slurm, probe):
    child = f"RANK=$((2 * SLURM_PROCID + child)) WORLD_SIZE=4 {probe.command}"
    spawner = f"for child in 0 1; do {child}; done"
    run("srun", "-n", 2, "--mpi=pmi2", "bash", "-c", spawner, env=slurm)
    assert probe.places() == ["0/4", "1/4", "2/4", "3/4"]
