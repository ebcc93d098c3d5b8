"""Ranks that are forked from a server which has imported the trainers, since that takes seconds.

They meet through the variables that `torchrun` sets. The examples' tests use the real launchers.
"""

import multiprocessing
import os
import pickle
import signal
import sys
import tempfile
import time
import traceback
from multiprocessing import forkserver
from multiprocessing.connection import wait
from pathlib import Path
from unittest.mock import patch

from support import TIMEOUT, free_port

CONTEXT = multiprocessing.get_context("forkserver")


class Killed(Exception):
    """A rank died of SIGKILL."""


class Failed(Exception):
    """A rank raised. This has its traceback."""


def preload(*modules):
    """Only the call before the first job counts."""
    CONTEXT.set_forkserver_preload(list(modules))


def on_ranks(ranks, job, *arguments, **keywords):
    """Gives what `job` returned on each rank. As a launcher does, it ends all if one fails."""
    # The server of an older Python ignores `sys.path`, and then each rank would import for itself.
    with patch.dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path)):
        forkserver.ensure_running()
    world = {"WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks, "MASTER_PORT": free_port()}
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, str(rank)) for rank in range(ranks)]
        processes = [
            CONTEXT.Process(target=be_rank, args=(rank, world, path, job, arguments, keywords))
            for rank, path in enumerate(paths)
        ]
        try:
            for process in processes:
                process.start()
            await_all(processes, paths)
        finally:
            for process in filter(lambda process: process.pid, processes):
                process.kill()
        return [pickle.loads(path.read_bytes()) for path in paths]


def await_all(processes, paths):
    deadline = time.monotonic() + TIMEOUT
    running = {process.sentinel: rank for rank, process in enumerate(processes)}
    while running:
        ended = wait(running, deadline - time.monotonic())
        assert ended, f"ranks {sorted(running.values())} hang"
        ranks = [running.pop(sentinel) for sentinel in ended]
        for rank in ranks:
            processes[rank].join()
        if any(process.exitcode == -signal.SIGKILL for process in processes):
            raise Killed
        for rank in ranks:
            if processes[rank].exitcode != 0:
                raise Failed(paths[rank].read_text())


def be_rank(rank, world, path, job, arguments, keywords):
    place = {**world, "RANK": rank, "LOCAL_RANK": rank, "MASTER_ADDR": "127.0.0.1"}
    os.environ.update({name: str(value) for name, value in place.items()})
    try:
        path.write_bytes(pickle.dumps(job(*arguments, **keywords)))
    except BaseException:  # noqa: BLE001
        path.write_text(traceback.format_exc())
        os._exit(1)
    # With no clean-up, which could wait for the others.
    os._exit(0)


def kill_job():
    import torch.distributed as dist

    if dist.is_initialized():
        dist.barrier()
    os.kill(os.getpid(), signal.SIGKILL)
