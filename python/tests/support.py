"""Data, the binary, and launching ranks."""

import json
import os
import signal
import socket
import struct
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
BINARY = os.environ.get("PRETRAIN_LOADER", ROOT / "target/debug/pretrain_loader")
FIXTURES = Path(os.environ.get("PRETRAIN_LOADER_FIXTURES", ROOT / "../shared/fixtures"))
VOCAB_SIZE = 64
EOD = 0
TIMEOUT = 200


def write_documents(prefix, documents):
    """Writes a Megatron pair of uint16, and gives its prefix."""
    lengths = np.array([len(document) for document in documents], np.int32)
    np.concatenate(documents).astype(np.uint16).tofile(f"{prefix}.bin")
    with open(f"{prefix}.idx", "wb") as index:
        index.write(b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, len(lengths), len(lengths) + 1))
        offsets = 2 * (np.cumsum(lengths, dtype=np.int64) - lengths)
        index.writelines(
            array.tobytes()
            for array in (lengths, offsets, np.arange(len(lengths) + 1, dtype=np.int64))
        )
    return str(prefix)


def write_text(folder, texts):
    """Writes JSON lines and a tokenizer with a token for each byte, and gives their paths."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({piece: id for id, piece in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|endoftext|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "text.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return str(folder / "text.jsonl"), str(folder / "tokenizer.json")


def random_documents(count, seed):
    rng = np.random.default_rng(seed)
    return [[*rng.integers(1, VOCAB_SIZE, rng.integers(1, 40)), EOD] for _ in range(count)]


def line(batch, phase="train"):
    """A batch as `--trace` writes it."""
    samples = batch.samples
    found = {
        "phase": phase,
        "step": batch.step,
        "global_targets": batch.global_targets,
        "slots": [sample and sample.slot for sample in samples],
        "sources": [sample and sample.source for sample in samples],
        "samples": [sample and sample.number for sample in samples],
        "tokens": batch.tokens.tolist(),
        "labels": batch.labels.tolist(),
    }
    if batch.position_ids is not None:
        found["position_ids"] = batch.position_ids.tolist()
        found["cu_seqlens"] = batch.cu_seqlens.tolist()
        found["max_seqlen"] = batch.max_seqlen
    return found


def lines(loader):
    return [line(batch) for batch in loader] + [
        line(batch, "valid") for batch in loader.validation()
    ]


def flags(settings):
    for key, value in settings.items():
        yield "--" + key.replace("_", "-")
        if value is not True:
            yield from map(str, value if isinstance(value, list) else [value])


def trace(folder, ranks, *arguments):
    """Each rank's lines from the binary."""
    launcher = LAUNCHERS["mpirun"](ranks) if ranks > 1 else []
    run(*launcher, BINARY, *arguments, "--trace", folder)
    return [json_lines((folder / f"rank-{rank}.jsonl").read_text()) for rank in range(ranks)]


def json_lines(text):
    return [json.loads(row) for row in text.splitlines()]


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


LAUNCHERS = {
    "mpirun": lambda ranks: ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", ranks],
    "torchrun": lambda ranks: [
        *(sys.executable, "-m", "torch.distributed.run", "--no-python"),
        *("--nproc-per-node", ranks, "--master-addr", "127.0.0.1", "--master-port", free_port()),
    ],
}


@contextmanager
def started(*command, **options):
    """A process that does not outlive the block."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    with subprocess.Popen([str(word) for word in command], **options) as process:
        try:
            yield process
        finally:
            # A launcher passes this on to its ranks.
            process.send_signal(signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                process.wait(40)
            process.kill()


def run(*command, timeout=TIMEOUT, **options):
    with started(*command, **options) as process:
        out, errors = process.communicate(timeout=timeout)
    assert process.returncode == 0, out + errors
    return out


def job_command(job, folder, *arguments):
    return [sys.executable, Path(__file__).with_name("jobs.py"), job, folder, json.dumps(arguments)]


def results(folder, ranks):
    return [json.loads((folder / f"result-{rank}.json").read_text()) for rank in range(ranks)]


def launch(launcher, ranks, job, folder, *arguments):
    """Runs a function of jobs.py on each rank, and gives what each returned."""
    run(*LAUNCHERS[launcher](ranks), *job_command(job, folder, *arguments))
    return results(folder, ranks)
