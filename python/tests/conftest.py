import os
import sys
import tempfile

import pytest
from support import ROOT, random_documents, run, started, write_documents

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


@pytest.fixture
def remote_plan(plan, monkeypatch):
    """The same plan, with its data on an S3 server on loopback."""
    folder, name = os.path.split(plan["data_path"])
    with started(sys.executable, ROOT / "tests/slow-store", folder) as server:
        for variable in [variable for variable in os.environ if variable.startswith("AWS_")]:
            monkeypatch.delenv(variable)
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.stdout.readline().strip())
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield {**plan, "data_path": f"s3://bucket/{name}"}


@pytest.fixture(scope="session")
def slurm():
    """The environment of a private cluster of two nodes."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        environment = {**os.environ, "LOCAL_SLURM_PORT": "16960", "MASTER_ADDR": "127.0.0.1"}
        run(ROOT / "tests/local-slurm", "up", folder, env=environment)
        yield {**environment, "SLURM_CONF": f"{folder}/slurm.conf"}
        run(ROOT / "tests/local-slurm", "down", folder)
