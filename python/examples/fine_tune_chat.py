"""Fine-tunes SmolLM2 on a file of conversations, on the assistant's turns and with no padding.

    python fine_tune_chat.py --data-path chat.jsonl --output tuned

Each line of the file is {"messages": [{"role": "user", "content": "…"}, …]}.
"""

import argparse

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainingArguments

from pretrain_loader.huggingface import Trainer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data-path", required=True)
parser.add_argument("--output", required=True)
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--epochs", type=float, default=1)
flags = parser.parse_args()

trainer = Trainer(
    model=AutoModelForCausalLM.from_pretrained(flags.model, dtype=torch.float32),
    processing_class=AutoTokenizer.from_pretrained(flags.model),
    args=TrainingArguments(
        flags.output,
        num_train_epochs=flags.epochs,
        learning_rate=1e-4,
        logging_steps=1,
        save_strategy="no",
        use_cpu=not torch.cuda.is_available(),
    ),
    data={
        "data_path": flags.data_path,
        "tokenizer": flags.model,
        "packing": "documents",
        "seq_length": 1024,
        "global_batch_size": 8,
        "max_tokens_per_micro_batch": 2048,
        "split": "9,1",
        "split_by": "random",
    },
)
before = trainer.evaluate()["eval_loss"]
trainer.train()
after = trainer.evaluate()["eval_loss"]
trainer.save_model()
trainer.accelerator.print(f"validation loss {before:.3f} before, and {after:.3f} after")
