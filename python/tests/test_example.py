"""examples/train_gpt.py, under torchrun and Slurm."""

import math
import os
import random
import runpy
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
from support import (
    LAUNCHERS,
    ROOT,
    TIMEOUT,
    flags,
    free_port,
    json_lines,
    run,
    started,
    write_documents,
    write_text,
)
from torch.nn.functional import cross_entropy

from pretrain_loader import prepare
from pretrain_loader.torch import Loader

EXAMPLE = ROOT / "python/examples/train_gpt.py"
STEPS = 60
# Each word has letters of its own, so a letter tells the next one unless it ends its word.
WORDS = ["abcd", "efgh", "ijkl", "mnop"]
# The loss of a model that knows all but which word comes next. One that knows only how common each
# character is has ten times that.
LEAST_LOSS = math.log(len(WORDS)) / 5


@pytest.fixture(scope="module")
def arguments(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    choose = random.Random(1).choices
    text, tokenizer = write_text(folder, [" ".join(choose(WORDS, k=40)) for _ in range(400)])
    prefix = prepare(text, folder / "words", tokenizer=tokenizer, append_eod=True).path
    sizes = dict(seq_length=32, global_batch_size=20, micro_batch_size=4, width=32, layers=1)
    plan = dict(split="95,5", vocab_size=257, train_iters=STEPS, eval_interval=30, lr=0.01, **sizes)
    return ["--data-path", prefix, *flags(plan)]


def torchrun(ranks, arguments, checkpoint):
    example = sys.executable, EXAMPLE, *arguments, "--checkpoint", checkpoint
    return *LAUNCHERS["torchrun"](ranks), *example


@pytest.fixture(scope="module")
def alone(arguments, tmp_path_factory):
    return json_lines(run(*torchrun(1, arguments, tmp_path_factory.mktemp("run"))))


def assert_same_run(reports, expected):
    reports = [report for report in reports if "stopped" not in report]
    assert reports == [pytest.approx(report, rel=1e-4) for report in expected]


def test_the_model_learns_the_words_and_cannot_see_what_comes_next(alone):
    losses = [report["loss"] for report in alone if "loss" in report]
    first, second = [report["validation_loss"] for report in alone if "validation_loss" in report]
    assert len(losses) == STEPS
    assert losses[0] == pytest.approx(math.log(257), rel=0.1)
    assert 0.9 * LEAST_LOSS < second < first
    assert second < 2 * LEAST_LOSS


def write_masked(prefix, tokens):
    """Only the last hundredth of the tokens, which validation takes, are targets."""
    np.ones(tokens, np.uint16).tofile(f"{prefix}.ds")
    np.arange(100, tokens + 1, 100, dtype=np.uint64).tofile(f"{prefix}.ds.index")
    (np.arange(tokens) >= 0.99 * tokens).tofile(f"{prefix}.ds.loss")


def test_the_example_stays_finite_when_every_label_is_masked(tmp_path):
    write_masked(tmp_path / "corpus", 10_000)
    sizes = dict(seq_length=32, global_batch_size=4, width=32, layers=1, vocab_size=8)
    plan = flags(dict(data_path=tmp_path / "corpus", split="95,5", train_iters=2, **sizes))
    reports = json_lines(run(*torchrun(1, plan, tmp_path / "run")))
    assert [report["loss"] for report in reports if "loss" in report] == [0, 0]
    assert math.isfinite(reports[-1]["validation_loss"])


def test_the_manuals_loop_stays_finite_then_too(tmp_path, monkeypatch):
    write_masked(tmp_path / "corpus", 1_100_000)
    monkeypatch.chdir(tmp_path)
    model = torch.nn.Embedding(2, 2)
    names = {
        "model": model,
        "optimizer": torch.optim.SGD(model.parameters(), 0.1),
        "summed_loss": lambda logits, labels: cross_entropy(logits.mT, labels, reduction="sum"),
    }
    page = (ROOT / "docs/reference/python.md").read_text()
    loop = page.split("```python")[1].split("```")[0]
    Path("loop.py").write_text(loop)
    names = runpy.run_path("loop.py", names)
    assert (names["step"].global_targets, names["loss"]) == (0, 0)
    assert model.weight.isfinite().all()


def test_three_ranks_train_as_one_does(alone, arguments, tmp_path):
    assert_same_run(json_lines(run(*torchrun(3, arguments, tmp_path))), alone)


def test_a_run_that_is_stopped_on_two_ranks_resumes_on_three(alone, arguments, tmp_path):
    # With no end in sight, the signal cannot come too late.
    endless = torchrun(2, [*arguments, "--train-iters", 10**6], tmp_path)
    with started(*endless) as job:
        before = job.stdout.readline()
        children = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()
        os.kill(int(children[-1]), signal.SIGUSR1)
        before = json_lines(before + job.stdout.read())
    assert before[-1]["stopped"] and before[-1]["step"] < STEPS - 1
    assert_same_run(before + json_lines(run(*torchrun(3, arguments, tmp_path))), alone)


def test_a_slurm_job_requeues_itself_and_carries_on(alone, arguments, slurm, tmp_path):
    out = tmp_path / "out"
    log = tmp_path / "log"

    def wait_until(has_happened):
        give_up = time.monotonic() + TIMEOUT
        while not has_happened():
            assert time.monotonic() < give_up, log.read_text()
            time.sleep(0.05)

    environment = dict(slurm, PYTHON=sys.executable, MASTER_PORT=str(free_port()))
    options = "--parsable", "--ntasks-per-node=1", f"--output={out}", f"--error={log}"
    script = "slurm/train_gpt.sh", *arguments, "--checkpoint", tmp_path
    job = run("sbatch", *options, *script, env=environment, cwd=ROOT).strip()
    wait_until(lambda: out.exists() and out.stat().st_size)
    run("scancel", "--signal=USR1", job, env=slurm)
    wait_until(lambda: not run("squeue", "--noheader", env=slurm))
    ended = run("scontrol", "show", "job", job, env=slurm)
    assert "JobState=COMPLETED" in ended and "Restarts=1" in ended, log.read_text()
    assert_same_run(json_lines(out.read_text()), alone)


def test_a_steps_loss_is_the_mean_over_targets_and_not_over_micro_batches(tmp_path):
    class Fixed(torch.nn.Module):
        """Gives the label 1 a loss of 4, and the label 2 a loss of 2."""

        def __init__(self):
            super().__init__()
            chances = torch.tensor([-4.0, -2.0]).exp()
            self.logits = torch.nn.Parameter(torch.cat([1 - chances.sum()[None], chances]).log())

        def forward(self, tokens):
            return self.logits.expand(*tokens.shape, 3)

    prefix = write_documents(tmp_path / "two", [[1] * 11, [2] * 91])
    loader = Loader(data_path=prefix, packing="documents", seq_length=90, global_batch_size=2)
    accumulate = runpy.run_path(EXAMPLE)["accumulate"]
    model = Fixed()
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        # The wrapper must go before the group. As its last owner, it would hold the GIL while it
        # waits for Gloo's threads, which may need the GIL to free a tensor.
        loss = accumulate(torch.nn.parallel.DistributedDataParallel(model), next(loader.steps()))
    finally:
        dist.destroy_process_group()
    assert loss == pytest.approx(2.2)
    shares = model.logits.softmax(0) - model.logits.grad
    assert shares.tolist() == pytest.approx([0, 0.1, 0.9], abs=1e-6)
