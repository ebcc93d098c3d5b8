"""Pre-trains a small Llama with Hugging Face's Trainer. Launch it again to resume.

torchrun --nproc-per-node 2 with_huggingface.py --data-path corpus_text_document --output run1
"""

import os

import torch
from tiny_llama import data_keywords, make_model, parse_flags
from transformers import TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

from pretrain_loader.huggingface import Trainer

flags = parse_flags(__doc__)
processes = int(os.environ.get("WORLD_SIZE", "1"))
args = TrainingArguments(
    flags.output,
    max_steps=flags.steps,
    per_device_train_batch_size=2,
    # The steps hold 12 samples on 1, 2, 3 or 6 processes.
    gradient_accumulation_steps=6 // processes,
    learning_rate=3e-3,
    logging_steps=10,
    eval_strategy="steps",
    eval_steps=50,
    save_steps=50,
    use_cpu=not torch.cuda.is_available(),
)
trainer = Trainer(model=make_model(flags), args=args, data=data_keywords(flags))
trainer.train(resume_from_checkpoint=get_last_checkpoint(flags.output))
loss = trainer.evaluate()["eval_loss"]
trainer.accelerator.print(f"validation loss {loss:.5f} at step {trainer.loader.position}")
trainer.accelerator.end_training()
