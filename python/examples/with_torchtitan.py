"""A recipe that gives torchtitan's small Llama our data. It needs a GPU.

    DATA_PATH=corpus_text_document torchrun --nproc-per-node 8 -m torchtitan.train \\
        --module with_torchtitan --config llama

Run it in torchtitan's checkout, which has the small tokenizer, with this folder in PYTHONPATH. The
data's tokens must be below that model's vocabulary of 2,048.
"""

import os

from torchtitan.components.validator import Validator
from torchtitan.trainer import Trainer
from torchtitan_recipes.tests.models.llama3 import llama3_debugmodel

from pretrain_loader.torchtitan import configure


def llama() -> Trainer.Config:
    config = llama3_debugmodel(seq_len=128, attn_backend="flex")
    config.validator = Validator.Config(freq=5)
    return configure(config, data_path=os.environ["DATA_PATH"], split="95,5", vocab_size=2048)
