"""Pre-trains a small Llama with Lightning. Launch it again to resume.

torchrun --nproc-per-node 2 with_lightning.py --data-path corpus_text_document --output run1
"""

import os

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from tiny_llama import data_keywords, logits, make_model, parse_flags

from pretrain_loader.lightning import DataModule, Module
from pretrain_loader.torch import Batch

flags = parse_flags(__doc__)


class Llama(Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = make_model(flags)

    def logits(self, batch: Batch) -> torch.Tensor:
        return logits(self.model, batch)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), 3e-3)


interval = min(50, flags.steps)
trainer = Trainer(
    default_root_dir=flags.output,
    devices=int(os.environ.get("WORLD_SIZE", "1")),
    max_steps=flags.steps,
    val_check_interval=interval,
    log_every_n_steps=10,
    callbacks=[ModelCheckpoint(flags.output, every_n_train_steps=interval, save_last=True)],
)
data = DataModule(**data_keywords(flags), global_batch_size=12, micro_batch_size=2)
module = Llama()
trainer.fit(module, data, ckpt_path="last")
[metrics] = trainer.validate(module, data, verbose=False)
trainer.print(f"validation loss {metrics['val_loss']:.5f} at step {data.loader.position}")
