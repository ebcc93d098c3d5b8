"""Writes the small, made-up data that the guides use into the current folder."""

import json
import random
from pathlib import Path

import pretrain_loader

TREES = ["oak", "ash", "elm", "birch", "pine", "willow", "maple", "cedar"]
PLACES = ["river", "road", "hill", "farm", "bridge", "school"]
# One document of `web`, for the guide to loss spikes.
JUNK = "Click here to win a prize! " + "!?" * 100

chance = random.Random(0)


def sentence() -> str:
    return f"The {chance.choice(TREES)} grows by the {chance.choice(PLACES)}."


def prose() -> str:
    return " ".join(sentence() for _ in range(chance.randint(2, 12)))


def function() -> str:
    return f"def {chance.choice(TREES)}(x):\n    return x + {chance.randint(1, 99)}\n"


def conversation() -> list[dict[str, str]]:
    return [
        {"role": "user", "content": "Name a tree."},
        {"role": "assistant", "content": f"{chance.choice(TREES).title()}."},
    ]


def write(name: str, records: list[object]) -> None:
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))


web = [prose() for _ in range(2000)]
web[700] = JUNK
texts = {
    "web": web,
    "code": [function() for _ in range(2000)],
    "books": [prose() for _ in range(500)],
}
for name, documents in texts.items():
    write(f"{name}.jsonl", [{"text": text} for text in documents])
    pretrain_loader.prepare(
        f"{name}.jsonl", name, tokenizer="openai-community/gpt2", append_eod=True
    )
write("chat.jsonl", [{"messages": conversation()} for _ in range(40)])
