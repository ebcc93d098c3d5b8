"""Times the Python package beside the loaders of peers.py, in one process with a warm cache.

    python benches/python_package.py PEERS_PY DIR

PEERS_PY supplies the peers, the data (written to DIR if it is not there) and the consumer. The
contenders take turns, and each ratio is of the figures of one round.
"""

# The benchmarks are also checked where neither torch nor the package is installed.
# mypy: disable-error-code="import-not-found"

import argparse
import runpy
import statistics
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from pretrain_loader.torch import Loader

from measuring import read_through, summary

Batches = Callable[[], Iterator[Any]]

# Ours, its peer, and the least ratio that we aim at.
PAIRS = [("tensors", "torch", 5), ("views", "numpy", 1.5), ("megatron form", "megatron", 15)]


def ours(peers: dict[str, Any], folder: Path, threads: int | None) -> dict[str, Batches]:
    def loader(**settings: Any) -> Loader:
        return Loader(
            data_path=folder / "tokens",
            seq_length=peers["SEQ_LEN"],
            micro_batch_size=peers["MICRO_BATCH"],
            threads=threads,
            **settings,
        )

    def in_megatrons_order() -> Iterator[Any]:
        # As its peer does, it goes through one epoch again and again.
        epoch = loader(order="megatron")
        start = epoch.state_dict()
        while True:
            yield from (batch.megatron()["tokens"].numpy() for batch in epoch)
            epoch.load_state_dict(start)

    return {
        "tensors": lambda: (it.tokens.numpy() for it in loader(epochs=10**6)),
        "views": lambda: (it.tokens.numpy() for it in loader(epochs=10**6, views=True)),
        "megatron form": in_megatrons_order,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers_py")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--threads", type=int, help="ours; by default the loader's own default")
    args = parser.parse_args()

    warnings.simplefilter("ignore")  # Megatron warns of every GPU library that is absent.
    torch.set_num_threads(1)
    peers, folder = runpy.run_path(args.peers_py), args.folder.resolve()
    if not (folder / "tokens.idx").exists():
        peers["make_data"](folder, 1.0)
    contenders = ours(peers, folder, args.threads)
    contenders |= {peer: peers["PEERS"][peer](folder, 0) for _, peer, _ in PAIRS}

    runs: dict[str, list[dict[str, float]]] = {name: [] for name in contenders}
    for _ in range(args.rounds):
        for name in (name for pair in PAIRS for name in pair[:2]):
            for path in folder.glob("tokens.*"):
                read_through(path)
            runs[str(name)].append(peers["measure"](contenders[str(name)], args.seconds))

    print("| loader | M tokens/s | M tokens per CPU second | most bytes from disk |")
    print("|---|---|---|---|")
    for name, all_runs in runs.items():
        rates = summary([run["tokens_per_s"] / 1e6 for run in all_runs], 0)
        per_cpu = statistics.median(run["tokens_per_cpu_s"] / 1e6 for run in all_runs)
        from_disk = max(run["disk_read_bytes"] for run in all_runs)
        print(f"| {name} | {rates} | {per_cpu:.0f} | {from_disk} |")
    print("\n| ours | peer | ratio | aim |\n|---|---|---|---|")
    for name, peer, aim in PAIRS:
        rounds = zip(runs[name], runs[peer], strict=True)
        ratios = [mine["tokens_per_s"] / theirs["tokens_per_s"] for mine, theirs in rounds]
        print(f"| {name} | {peer} | {summary(ratios)} | {aim} |")


if __name__ == "__main__":
    main()
