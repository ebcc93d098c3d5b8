"""How the loader shares a process: threads and signals."""

import os
import sys
import textwrap

import pytest
from support import ROOT, run

from pretrain_loader import JobError, Loader


def python(code, **options):
    return run(sys.executable, "-c", textwrap.dedent(code), **options)


def test_importing_starts_nothing():
    python("""
        import sys, numpy
        def facts():
            kinds = "Threads", "SigCgt", "SigIgn", "SigBlk"
            return [line for line in open("/proc/self/status") if line.startswith(kinds)]
        before = facts()
        import pretrain_loader
        assert facts() == before
        assert not {"torch", "mpi4py", "typing_extensions"} & sys.modules.keys()
        assert "libmpi" not in open("/proc/self/maps").read()
    """)


def test_closing_or_dropping_ends_the_threads(plan):
    python(f"""
        import os, time
        from pretrain_loader import Loader
        def settle_at(count):
            names = lambda: os.popen(f"cat /proc/{{os.getpid()}}/task/*/comm").read()
            deadline = time.monotonic() + 30
            while names().count("loader-") != count:
                assert time.monotonic() < deadline, (count, names())
                time.sleep(0.01)
        closed, dropped = Loader(**{plan}, threads=3), Loader(**{plan}, threads=2)
        batch = next(iter(dropped))
        settle_at(5)
        closed.close()
        settle_at(2)
        del dropped
        settle_at(0)
    """)


def test_a_closed_loader_raises(plan):
    with Loader(**plan) as loader:
        next(iter(loader))
    with pytest.raises(JobError, match="closed"):
        next(iter(loader))


@pytest.fixture(scope="module")
def stalling(tmp_path_factory):
    """An environment in which reads of the corpus never return, once there is a file `stall`."""
    library = tmp_path_factory.mktemp("faults") / "faults.so"
    run("cc", "-shared", "-fPIC", "-o", library, ROOT / "tests/it/support/faults.c", "-ldl")
    return dict(os.environ, LD_PRELOAD=str(library), STALL_READ="web.bin")


@pytest.mark.parametrize("masks", [False, True])
def test_a_wait_releases_the_gil_and_ends_on_ctrl_c(plan, masks, stalling, tmp_path):
    code = f"""
        import os, signal, threading
        from pretrain_loader import JobError, Loader
        # More threads than the queue has places, since those that stall never come back.
        loader = Loader(**{plan}, eod_mask_loss={masks}, io="read", prefetch=2, threads=16)
        expected = [batch.labels.tolist() for batch in Loader(**{plan}, eod_mask_loss={masks})]
        found, states = [], []

        def on_signal(*_):
            states.append(loader.state_dict())
            raise KeyboardInterrupt

        signal.signal(signal.SIGINT, on_signal)
        try:
            for batch in loader:
                found.append(batch.labels.tolist())
                if len(found) == 20:
                    open("stall", "w").close()
                    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        except KeyboardInterrupt:
            os.remove("stall")
        assert states == [loader.state_dict()] and states[0]["step"] == len(found) // 6
        try:
            next(iter(loader))
        except JobError as error:
            print(error)
        loader.load_state_dict(states[0])
        assert [batch.labels.tolist() for batch in loader] == expected[len(found) // 6 * 6 :]
    """
    assert "load_state_dict(state_dict())" in python(code, env=stalling, cwd=tmp_path)


def test_ctrl_c_ends_a_start_that_stalls(plan, stalling, tmp_path):
    (tmp_path / "stall").touch()
    code = f"""
        import os, signal, threading, pretrain_loader
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            pretrain_loader.Loader(**{plan})
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert python(code, env=stalling, cwd=tmp_path) == "interrupted\n"
