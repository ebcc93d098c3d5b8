"""A tiny model, uneven data, and the plain loop that every trainer must match."""

import numpy as np
import torch
import transformers
from support import VOCAB_SIZE
from torch.nn.functional import cross_entropy

from pretrain_loader.torch import Loader

STEPS = 10
SIZES = dict(global_batch_size=12, micro_batch_size=2)
RAMP = [dict(from_step=3, global_batch_size=24), dict(from_step=6, global_batch_size=6)]
# With the usual epsilon, Adam makes whole updates of the rounding in gradients that are 0.
ADAM = dict(lr=0.01, eps=1e-4, weight_decay=0.0)
CLIP = 0.5


def write_uneven(path, count, seed):
    """Documents with from none to 24 targets."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(2, 30, count)
    rng.integers(1, VOCAB_SIZE, lengths.sum()).astype(np.uint16).tofile(path)
    np.cumsum(lengths).astype(np.uint64).tofile(f"{path}.index")
    prompts = [rng.choice([1, length - 1]) for length in lengths]
    mask = [np.arange(length) >= prompt for length, prompt in zip(lengths, prompts, strict=True)]
    np.concatenate(mask).tofile(f"{path}.loss")
    return str(path)


def tiny(kind="llama", **more):
    torch.manual_seed(0)
    sizes = dict(hidden_size=32, num_hidden_layers=2, num_attention_heads=2, intermediate_size=64)
    config = transformers.AutoConfig.for_model(kind, vocab_size=VOCAB_SIZE, **sizes | more)
    return transformers.AutoModelForCausalLM.from_config(config)


def logits(model, batch):
    inputs = batch.huggingface()
    del inputs["labels"], inputs["shift_labels"]
    return model(**inputs).logits


def optimizer_and_schedule(model, steps=STEPS):
    optimizer = torch.optim.AdamW(model.parameters(), **ADAM)
    return optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / steps)


def weights(model):
    return torch.cat([parameter.detach().flatten() for parameter in model.parameters()])


def plain_loop(keywords, model=None, smoothing=0.0):
    """Each step in one padded batch, with torch's own mean."""
    model = model or tiny()
    loader = Loader(**keywords | {"max_tokens_per_micro_batch": None, "micro_batch_size": 1})
    optimizer, schedule = optimizer_and_schedule(model, len(loader.steps()))
    losses = []
    for step in loader.steps():
        batch = loader.batch_at(step.number)
        loss = cross_entropy(logits(model, batch).mT, batch.labels, label_smoothing=smoothing)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return {"losses": losses, "weights": weights(model)}


@torch.no_grad()
def plain_validation(keywords):
    """The untrained model's loss, and that on each source."""
    model = tiny()
    losses = {}
    for batch in Loader(**keywords | {"micro_batch_size": 1}).validation():
        if batch.samples[0]:
            each = cross_entropy(logits(model, batch).mT, batch.labels, reduction="none")
            losses.setdefault(batch.samples[0].source, []).append(each[batch.labels != -100])
    assert sum(map(len, losses.values())) == 7
    means = {name: torch.cat(parts).mean().item() for name, parts in losses.items()}
    return torch.cat(sum(losses.values(), [])).mean().item(), means


def assert_same(found, expected, *keys):
    for key in keys or ("losses", "weights"):
        torch.testing.assert_close(found[key], expected[key], atol=1e-5, rtol=0)
