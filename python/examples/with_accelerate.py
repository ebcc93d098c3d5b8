"""Pre-trains a small Llama with Accelerate. Launch it again to resume.

torchrun --nproc-per-node 2 with_accelerate.py --data-path corpus_text_document --output run1
"""

from pathlib import Path

import torch
from accelerate import Accelerator
from tiny_llama import data_keywords, logits, make_model, parse_flags

from pretrain_loader.accelerate import Loader

flags = parse_flags(__doc__)
accelerator = Accelerator(cpu=not torch.cuda.is_available(), step_scheduler_with_optimizer=False)
sizes = {"global_batch_size": 12, "micro_batch_size": 2, "train_iters": flags.steps}
loader = Loader(accelerator, **data_keywords(flags), **sizes)
model = make_model(flags)
model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), 3e-3))
if Path(flags.output).exists():
    accelerator.load_state(flags.output)

for step in loader.steps():
    for batch in step:
        with loader.accumulate(batch, model):
            loader.backward(batch, batch.token_losses(logits(model, batch)).sum())
    optimizer.step()
    optimizer.zero_grad()
    if loader.position % 10 == 0:
        loader.log()
    if loader.position % 50 == 0 or loader.position == flags.steps:
        accelerator.save_state(flags.output)

validation = loader.validation()
with torch.no_grad():
    for batch in validation:
        validation.add(batch, batch.sum_by_sample(batch.token_losses(logits(model, batch))))
accelerator.print(f"validation loss {validation.result().loss:.5f} at step {loader.position}")
accelerator.end_training()
