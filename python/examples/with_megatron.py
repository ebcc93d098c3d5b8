"""Megatron-LM's own pretrain_gpt.py, unchanged, on our data. It needs a GPU.

Run it in Megatron's checkout, with the flags of that script and one more:

    torchrun --nproc-per-node 8 /path/to/with_megatron.py … --dataloader-type external
"""

import runpy
import sys
from typing import Any

sys.path.insert(0, "")

import megatron.training

from pretrain_loader.megatron import provider

pretrain = megatron.training.pretrain


def pretrain_on_our_data(config: Any, its_provider: Any, *more: Any, **keywords: Any) -> None:
    """In a script of your own, just give `provider()` to `pretrain`."""
    pretrain(config, provider(), *more, **keywords)


megatron.training.pretrain = pretrain_on_our_data
runpy.run_path("pretrain_gpt.py", run_name="__main__")
