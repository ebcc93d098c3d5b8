"""Trains a small GPT under DDP, with gradient accumulation, validation, checkpoints and preemption.

    torchrun --nproc-per-node 3 train_gpt.py --data-path corpus_text_document --checkpoint run1

Its losses do not depend on the number of ranks, even if that changes at a resume. On SIGTERM or
SIGUSR1 to any rank, all save after the same step and exit with status 75.
"""

import argparse
import contextlib
import json
import os
import signal
import sys
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from pretrain_loader import Step
from pretrain_loader.torch import Batch, Loader

STOPPED = 75


class Gpt(nn.Module):
    def __init__(self, vocab_size: int, seq_length: int, width: int, layers: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocab_size, width)
        self.places = nn.Embedding(seq_length, width)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width, 4, 4 * width, dropout=0, activation="gelu", batch_first=True, norm_first=True
            )
            for _ in range(layers)
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, vocab_size))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        future = nn.Transformer.generate_square_subsequent_mask(tokens.shape[1], tokens.device)
        hidden = self.tokens(tokens) + self.places.weight
        for block in self.blocks:
            hidden = block(hidden, future, is_causal=True)
        logits: torch.Tensor = self.head(hidden)
        return logits


def row_losses(model: nn.Module, batch: Batch) -> torch.Tensor:
    """The summed loss of each row's targets."""
    logits = model(batch.tokens).flatten(0, 1)
    losses = nn.functional.cross_entropy(logits, batch.labels.flatten(), reduction="none")
    return losses.view_as(batch.labels).sum(1)


def accumulate(model: DistributedDataParallel, step: Step[Batch]) -> float:
    """Gives the mean loss over the step's targets, and leaves its gradient on all ranks."""
    shares = []
    for batch in step:
        with contextlib.nullcontext() if batch.ends_step else model.no_sync():
            share = row_losses(model, batch).sum() / max(step.global_targets, 1)
            # DDP averages the ranks' gradients, and we want their sum.
            torch.autograd.backward(share * dist.get_world_size())
        shares.append(share.detach())
    loss = torch.stack(shares).sum()
    dist.all_reduce(loss)
    return loss.item()


@torch.no_grad()
def validate(model: nn.Module, loader: Loader) -> float:
    validation = loader.validation()
    for batch in validation:
        validation.add(batch, row_losses(model, batch))
    return validation.result().loss


def save(parts: dict[str, Any], folder: Path) -> None:
    """Every part is the same on all ranks, so one file resumes on any number."""
    parts["loader"].check_data()
    if dist.get_rank() == 0:
        folder.mkdir(parents=True, exist_ok=True)
        torch.save({name: part.state_dict() for name, part in parts.items()}, folder / "partial")
        (folder / "partial").replace(folder / "latest.pt")
    dist.barrier()


def load(parts: dict[str, Any], folder: Path) -> None:
    if (folder / "latest.pt").exists():
        for name, state in torch.load(folder / "latest.pt", map_location="cpu").items():
            parts[name].load_state_dict(state)


def report(**facts: object) -> None:
    if dist.get_rank() == 0:
        print(json.dumps(facts), flush=True)


def train(args: argparse.Namespace, device: torch.device, signals: list[int]) -> int:
    loader = Loader(
        data_path=args.data_path,
        split=args.split,
        vocab_size=args.vocab_size,
        seq_length=args.seq_length,
        global_batch_size=args.global_batch_size,
        micro_batch_size=args.micro_batch_size,
        allow_padding=True,
        train_iters=args.train_iters,
        eod_mask_loss=True,
        device=device,
        pin_memory=device.type == "cuda",
    )
    torch.manual_seed(0)
    gpt = Gpt(args.vocab_size, args.seq_length, args.width, args.layers).to(device)
    optimizer = torch.optim.AdamW(gpt.parameters(), args.lr)
    parts = {"model": gpt, "optimizer": optimizer, "loader": loader}
    load(parts, args.checkpoint)
    model = DistributedDataParallel(gpt)

    for step in loader.steps():
        report(step=step.number, loss=accumulate(model, step))
        optimizer.step()
        optimizer.zero_grad()

        done = step.number + 1
        is_last = done == loader.total_steps
        stops = loader.should_stop(bool(signals))
        if is_last or done % args.eval_interval == 0:
            report(step=step.number, validation_loss=validate(gpt, loader))
        if is_last or stops or done % args.save_interval == 0:
            save(parts, args.checkpoint)
        if stops and not is_last:
            report(step=step.number, stopped=True)
            return STOPPED
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-path", nargs="+", required=True)
    parser.add_argument("--checkpoint", type=Path, required=True)
    parser.add_argument("--split", default="99,1")
    parser.add_argument("--lr", type=float, default=2e-3)
    sizes = {
        "vocab-size": 50_257,
        "seq-length": 128,
        "global-batch-size": 24,
        "micro-batch-size": 4,
        "train-iters": 200,
        "eval-interval": 100,
        "save-interval": 100,
        "width": 128,
        "layers": 2,
    }
    for flag, default in sizes.items():
        parser.add_argument(f"--{flag}", type=int, default=default)
    args = parser.parse_args()

    signals: list[int] = []
    for number in signal.SIGTERM, signal.SIGUSR1:
        signal.signal(number, lambda number, _: signals.append(number))

    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    status = train(args, device, signals)
    dist.destroy_process_group()
    return status


if __name__ == "__main__":
    sys.exit(main())
