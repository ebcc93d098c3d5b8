"""The loader inside Hugging Face's `Trainer`.

data = {"data_path": "corpus", "seq_length": 2048, "split": "99,1"}
Trainer(model=model, args=args, data=data).train()
"""

from ._trainer import Trainer, TrainerMixin

__all__ = ["Trainer", "TrainerMixin"]
