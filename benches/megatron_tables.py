"""Time Megatron's own GPTDataset as it builds its tables, with no cache to write.

    megatron_tables.py PREFIX SAMPLES

Prints the seconds taken, and the MiB that the process held before it began.
"""

import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
from megatron.core.datasets.utils import Split


def main(prefix: str, samples: int) -> None:
    config = GPTDatasetConfig(
        random_seed=1234,
        sequence_length=2048,
        blend=([prefix], None),
        split="1,0,0",
        tokenizer=SimpleNamespace(vocab_size=50257, eod=50256, unique_identifiers="none"),
        reset_attention_mask=False,
        reset_position_ids=False,
        eod_mask_loss=False,
    )
    # Megatron writes no cache for a dataset that it takes to be a mock.
    config.mock = True
    lines = Path("/proc/self/status").read_text().splitlines()
    held = next(int(line.split()[1]) for line in lines if line.startswith("RssAnon"))
    start = time.perf_counter()
    sequences = GPTDataset.build_low_level_dataset(prefix, config)
    ids = np.arange(len(sequences), dtype=np.int32)
    GPTDataset(sequences, prefix, ids, samples, Split.train, config)
    print(time.perf_counter() - start, held / 1024)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
