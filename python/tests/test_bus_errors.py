"""`trap_bus_errors`, beside the other handlers that a trainer may have."""

import signal
import sys
import textwrap

import pytest
from support import TIMEOUT, random_documents, started, write_documents

TRAP = "pretrain_loader.trap_bus_errors()"
FAULTHANDLER = "faulthandler.enable()"
OWN_HANDLER = "signal.signal(signal.SIGBUS, lambda *_: print('handled'))"
SEND = "os.kill(os.getpid(), signal.SIGBUS)"

READ_A_SHRUNKEN_SHARD = """
    loader = pretrain_loader.Loader(data_path="shrinks", seq_length=16, threads={threads})
    os.truncate("shrinks.bin", 100)
    try:
        list(loader)
    except pretrain_loader.DataError as error:
        print(error)
"""

READ_ANOTHER_SHRUNKEN_MAP = """
    loader = pretrain_loader.Loader(data_path="shrinks", seq_length=16)
    next(iter(loader))
    with open("other", "w+b") as file:
        file.truncate(1 << 16)
        other = mmap.mmap(file.fileno(), 0)
        file.truncate(0)
        print("reading", flush=True)
        other[1 << 15]
"""


def python(setup, code, folder):
    """Gives the status, the output and the errors of a process that runs `setup`, then `code`."""
    write_documents(folder / "shrinks", random_documents(4000, 3))
    lines = [
        "import faulthandler, mmap, os, resource, signal, pretrain_loader",
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))",
        *setup,
        textwrap.dedent(code),
    ]
    with started(sys.executable, "-c", "\n".join(lines), cwd=folder) as process:
        out, errors = process.communicate(timeout=TIMEOUT)
    return process.returncode, out, errors


@pytest.mark.parametrize("threads", [0, 2])
@pytest.mark.parametrize(
    "setup",
    [[TRAP], [FAULTHANDLER, TRAP], [TRAP, FAULTHANDLER], [OWN_HANDLER, TRAP, SEND, SEND]],
    ids=["alone", "after faulthandler", "before faulthandler", "after a sent signal"],
)
def test_a_shard_that_shrinks_is_a_named_error(setup, threads, tmp_path):
    status, out, errors = python(setup, READ_A_SHRUNKEN_SHARD.format(threads=threads), tmp_path)
    assert status == 0, errors
    assert "shrinks.bin" in out
    assert out.count("handled") == setup.count(SEND)


def test_without_the_trap_it_kills_the_process(tmp_path):
    status, _, errors = python([], READ_A_SHRUNKEN_SHARD.format(threads=0), tmp_path)
    assert status == -signal.SIGBUS, errors


@pytest.mark.parametrize(
    "setup",
    [[TRAP], [FAULTHANDLER, TRAP], [TRAP, FAULTHANDLER]],
    ids=["alone", "after faulthandler", "before faulthandler"],
)
def test_a_bus_error_in_another_map_still_kills_the_process(setup, tmp_path):
    status, out, errors = python(setup, READ_ANOTHER_SHRUNKEN_MAP, tmp_path)
    assert status == -signal.SIGBUS, errors
    assert out == "reading\n"
    assert ("Bus error" in errors) == (FAULTHANDLER in setup)
