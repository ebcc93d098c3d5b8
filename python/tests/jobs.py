"""What the ranks of the tests run: `jobs.py FUNCTION FOLDER ARGUMENTS`."""

import dataclasses
import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

from support import lines

import pretrain_loader
from pretrain_loader import BatchSampler, Loader


def rank():
    names = "RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID"
    return next(int(os.environ[name]) for name in names if name in os.environ)


def connect():
    """Sets the launcher's own transport up, and gives the keywords that make a loader use it."""
    if "RANK" in os.environ:
        import torch.distributed

        torch.distributed.init_process_group("gloo")
        return {}
    from mpi4py import MPI

    return {"group": MPI.COMM_WORLD}


def refusal(work):
    try:
        work()
    except pretrain_loader.Error as error:
        return {"type": type(error).__name__, "text": str(error), "shared": error.on_every_rank}


def validation_loss(loader):
    """The losses span so many magnitudes that a sum with rounding would depend on its order."""
    validation = loader.validation()
    for batch in validation:
        losses = [1e-7 * 1.7 ** (sample.number % 50) if sample else 9 for sample in batch.samples]
        validation.add(batch, losses)
    return dataclasses.asdict(validation.result())


def with_group(plan):
    group = connect()

    def load(**more):
        return Loader(**{**plan, **group, **more})

    def stop_step():
        with load() as loader:
            for step in loader.steps():
                if loader.should_stop(rank() == 1 and step.number == 4):
                    return step.number

    def resume_apart():
        loader = load()
        loader.load_state_dict(load(start_step=2).state_dict() | {"step": 2 + (rank() == 2)})
        next(iter(loader))

    def validate_after_closing():
        with load() as loader:
            validation = loader.validation()
        validation.result()

    def sampler(length):
        return BatchSampler(length, global_batch_size=6, seed="random", **group)

    found = {
        "lines": lines(load()),
        "validation": validation_loss(load()),
        "seed": load(seed="random").seed,
        "stop_step": stop_step(),
        "sampled": list(sampler(30)),
        "reversed": lines(load(rank=2 - rank(), world_size=3)),
        "one_replica": lines(load(tensor_model_parallel_size=3)),
        "one_replica_validation": validation_loss(load(tensor_model_parallel_size=3)),
        "differing": refusal(lambda: load(seq_length=8 if rank() == 1 else 16)),
        "misspelt": refusal(lambda: load(**{"sed": 1} if rank() == 2 else {})),
        "missing": refusal(lambda: load(**{"data_path": "/no/such"} if rank() == 1 else {})),
        "same_rank": refusal(lambda: load(rank=0, world_size=3)),
        "resumed_apart": refusal(resume_apart),
        "closed": refusal(validate_after_closing),
        "lengths": refusal(lambda: sampler(30 + rank())),
    }
    # A vote is left open on purpose: the program must still end in good order.
    global kept
    kept = load()
    kept.should_stop(False)
    return found


def with_torch(plan, folder):
    import torch.distributed as dist
    import torch.distributed.checkpoint as dcp

    connect()
    pair = dist.new_group([1, 2])
    calls_before = dist.group.WORLD._get_sequence_number_for_group()
    loader = Loader(**plan)
    lines(loader)
    found = {"calls_on_world": dist.group.WORLD._get_sequence_number_for_group() - calls_before}
    if rank() == 0:
        found["alone"] = lines(Loader(**plan, rank=0, world_size=1))
    else:
        found["pair"] = lines(Loader(**plan, group=pair))
        found["ambiguous"] = refusal(lambda: Loader(**plan, group=pair, context_parallel_size=2))
    dcp.save({"loader": loader}, checkpoint_id=folder)
    return found


def with_plan_files(folder):
    """`replica.toml` makes one replica of the three ranks, and `hasty.toml` has a short timeout."""
    group = connect()

    def load(name, odd_name=None, **more):
        """Rank 1 is given the file `odd_name`."""
        name = odd_name if odd_name and rank() == 1 else name
        return Loader(config=Path(folder, f"{name}.toml"), **group, **more)

    # With these, it is the file's sizes that say whether torch's world fits.
    placed = {"rank": 0, "world_size": 1}
    return {
        "one_replica": lines(load("replica")),
        "overridden": lines(load("replica", tensor_model_parallel_size=1)),
        "placed_seed": load("replica", **placed, seed="random").seed,
        "timeouts": [
            load("hasty")._ranks.group.timeout,
            load("hasty", timeout=99)._ranks.group.timeout,
        ],
        "missing": refusal(lambda: load("replica", "absent")),
        "bad": refusal(lambda: load("replica", "bad")),
        "missing_when_placed": refusal(lambda: load("replica", "absent", **placed)),
    }


def with_a_plan_file_and_no_group(folder):
    """Rank 1 has no file, and so cannot tell that rank 0 makes no group."""
    connect()
    config = Path(folder, "absent.toml" if rank() == 1 else "hasty.toml")
    found = refusal(lambda: Loader(config=config, rank=0, world_size=1, timeout=1))
    # Rank 0's store is what rank 1 waits on.
    Path(folder, f"done-{rank()}").touch()
    while len(list(Path(folder).glob("done-*"))) < 2:
        time.sleep(0.1)
    return found


def with_no_group(plan):
    masked = Loader(**plan, eod_mask_loss=True)
    first = next(iter(masked))
    return {
        "place": [masked.rank, masked.world_size],
        "lines": lines(Loader(**plan)),
        "masked_labels": first.labels.tolist(),
        "refusals": [
            refusal(lambda: Loader(**plan, seed="random")),
            refusal(lambda: first.global_targets),
            refusal(lambda: next(masked.steps()).global_targets),
            refusal(lambda: validation_loss(masked)),
            refusal(lambda: masked.should_stop(False)),
        ],
        "imported": sorted({"torch", "mpi4py"} & sys.modules.keys()),
    }


def with_text(plan, prefix):
    """With a `prefix` the ranks connect, and prepare the text there first."""
    if prefix is None:
        return lines(Loader(**plan))
    group = connect()
    how = {key: plan.pop(key) for key in ("tokenizer", "append_eod")}
    plan["data_path"] = pretrain_loader.prepare(plan["data_path"], prefix, **how, **group).path
    return lines(Loader(**plan, **group))


def with_mpi_world(plan):
    return refusal(lambda: Loader(**plan, **connect()))


def with_a_late_rank(plan, folder):
    """Rank 1 stays away until the others are done with it."""
    group = connect()
    patient = Loader(**plan, **group)
    hasty = Loader(**plan, **group, timeout=4)
    if rank() == 1:
        while len(list(Path(folder).glob("done-*"))) < 2:
            time.sleep(0.1)
        return None
    found = {"late": refusal(hasty.check_data), "after": refusal(hasty.check_data)}
    # The timer's thread runs only if the waiting one has released the GIL.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        patient.check_data()
    except KeyboardInterrupt:
        found["interrupted_at"] = patient.state_dict()["step"]
    Path(folder, f"done-{rank()}").touch()
    return found


def with_a_rank_that_gives_up(plan):
    """Rank 1 stays away until rank 0's process has ended."""
    import torch.distributed as dist

    connect()
    loader = Loader(**plan)
    processes = [None, None]
    dist.all_gather_object(processes, os.getpid())
    if rank() == 0:
        return loader.should_stop(False)
    while Path(f"/proc/{processes[0]}").exists():
        time.sleep(0.1)
    return refusal(loader.check_data)


def with_context_parallelism(plan):
    import torch.distributed as dist
    from megatron.core.utils import get_batch_on_this_cp_rank

    from pretrain_loader.torch import Loader

    connect()
    batch = next(iter(Loader(**plan, context_parallel_size=2))).megatron(attention_mask=True)
    part = get_batch_on_this_cp_rank(batch, dist.group.WORLD)
    return {name: array.tolist() for name, array in part.items()}


if __name__ == "__main__":
    result = globals()[sys.argv[1]](*json.loads(sys.argv[3]))
    Path(sys.argv[2], f"result-{rank()}.json").write_text(json.dumps(result))
