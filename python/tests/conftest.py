import os
import tempfile

import pytest
from support import ROOT, random_documents, run, write_documents

# The ranks outnumber the cores, and all are on this machine.
os.environ.update(OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo", OMPI_MCA_mpi_yield_when_idle="1")


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return write_documents(tmp_path_factory.mktemp("data") / "web", random_documents(400, 1))


@pytest.fixture(scope="session")
def other_corpus(tmp_path_factory):
    return write_documents(tmp_path_factory.mktemp("data") / "code", random_documents(100, 2))


@pytest.fixture
def plan(corpus):
    return dict(
        data_path=corpus, split="9,1", seq_length=16, global_batch_size=12, micro_batch_size=2
    )


@pytest.fixture(scope="session")
def slurm():
    """The environment of a private cluster of two nodes."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        environment = {**os.environ, "LOCAL_SLURM_PORT": "16960", "MASTER_ADDR": "127.0.0.1"}
        run(ROOT / "tests/local-slurm", "up", folder, env=environment)
        yield {**environment, "SLURM_CONF": f"{folder}/slurm.conf"}
        run(ROOT / "tests/local-slurm", "down", folder)
