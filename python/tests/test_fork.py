"""The child of a fork cannot use its parent's loader, and can make its own."""

import sys
import textwrap

import pytest
from support import run


def python(code):
    return run(sys.executable, "-c", textwrap.dedent(code))


@pytest.mark.parametrize("source", ["plan", "remote_plan"])
def test_use_after_a_fork_raises_and_the_parent_goes_on(request, source):
    plan = request.getfixturevalue(source)
    python(f"""
        import os, sys
        from pretrain_loader import JobError, Loader
        loader = Loader(**{plan})
        batches = iter(loader)
        validation = iter(loader.validation())
        first = next(batches)
        tokens = first.tokens.tolist()
        if os.fork() == 0:
            for use in batches.__next__, validation.__next__, lambda: loader.batch_at(0):
                try:
                    use()
                    os._exit(1)
                except JobError as error:
                    assert "fork" in str(error)
            assert first.tokens.tolist() == tokens
            sys.exit(0)
        assert os.wait()[1] == 0
        assert 1 + sum(1 for _ in batches) == len(loader)
    """)


@pytest.mark.parametrize(
    ("source", "parent", "forks"),
    # Each child of the last sends the mock server a thousand requests.
    [("plan", "waiting", 200), ("plan", "busy", 200), ("remote_plan", "busy", 40)],
)
def test_each_of_many_children_makes_loaders_of_its_own(request, source, parent, forks):
    """A lock or a table that the whole process shares goes wrong in only some of the children."""
    plan = request.getfixturevalue(source)
    printed = python(f"""
        import itertools, os, signal, time, traceback
        from pretrain_loader import Loader

        def make_loader():
            return Loader(**{plan}, threads=4, train_iters=10**9)

        def take(batches, count):
            return [batch.tokens.tolist() for batch in itertools.islice(batches, count)]

        def be_a_child():
            # A child that hangs is ended by this signal.
            signal.alarm(30)
            try:
                loaders = [make_loader() for _ in range(3)]
                for loader in loaders:
                    assert take(loader, 12) == expected[:12]
                    loader.close()
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)

        with make_loader() as unforked:
            expected = take(unforked, 6 * {forks})
        batches = iter(make_loader())
        found = []
        for fork in range({forks}):
            # This sets the parent's threads to work on the batches that follow.
            found += take(batches, 6)
            if {parent == "waiting"}:
                time.sleep(0.005)
            if os.fork() == 0:
                be_a_child()
            status = os.waitstatus_to_exitcode(os.wait()[1])
            assert status == 0, f"child {{fork}} ended with {{status}}"
        assert found == expected
        print(fork + 1)
    """)
    assert int(printed) == forks
