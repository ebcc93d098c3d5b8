"""Conversations, small tokenizers for any chat template, and what the binary makes of them."""

import itertools
import json
import re
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
from support import BINARY, run
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers
from tokenizers.trainers import BpeTrainer
from transformers import PreTrainedTokenizerFast

# TRL ships the templates of many models, and a twin of most with generation tags.
TEMPLATES = Path(distribution("trl").locate_file("trl/chat_templates"))
TAG = r"<[|｜][^<>\s'\"]+>|<[a-z_]+\|>|</?(?:think|s|tool_call|\w+_of_\w+)>|\[/?[A-Z_]{4,}\]"


def user(text):
    return {"role": "user", "content": text}


def assistant(text, **more):
    return {"role": "assistant", "content": text, **more}


def call(content, arguments):
    function = {"name": "get_weather", "arguments": arguments}
    calls = [{"id": "call12345", "type": "function", "function": function}]
    return assistant(content, tool_calls=calls)


ARGUMENTS = {"city": "Zürich <1>", "days": 3, "step": 1e-07, "exact": True, "hours": [6, 7.5]}
PROPERTIES = {
    "city": {"type": "string", "description": "The city's name, e.g. «Zürich»"},
    "days": {"type": "integer", "description": "How many", "default": 1},
    "unit": {"type": "string", "description": "Which", "enum": ["°C", "°F"]},
    "hours": {"type": "array", "description": "When", "items": {"type": "number"}},
}
FUNCTION = {
    "name": "get_weather",
    "description": 'Look up the "weather" & more',
    "parameters": {"type": "object", "properties": PROPERTIES, "required": ["city"]},
}
TOOLS = [{"type": "function", "function": FUNCTION}]
RESULT = {"role": "tool", "tool_call_id": "call12345", "name": "get_weather", "content": "QUERY 21"}
TURNS = [
    user("QUERY Wie spät ist es in 東京?"),
    assistant("Es ist 午後三時 🙂"),
    user("  QUERY again\n"),
    assistant("<b>Still</b> the same,\n\nand 3 o'clock."),
    user("  QUERY again\n"),
    assistant("42"),
]


def with_tools(the_call):
    messages = [user("QUERY weather?"), the_call, RESULT, assistant("It is 21 °C."), *TURNS[:2]]
    return {"messages": messages, "tools": TOOLS}


# All that is not the assistant's has the word QUERY in it.
CONVERSATIONS = {
    "one turn": {"messages": TURNS[:2]},
    "several turns": {"messages": TURNS},
    "a system turn": {"messages": [{"role": "system", "content": "QUERY Be brief."}, *TURNS]},
    "a last question": {"messages": TURNS[:3]},
    "whitespace": {"messages": [TURNS[0], assistant(" Spaced out \n"), *TURNS[2:4]]},
    "thoughts": {
        "messages": [
            TURNS[0],
            assistant("<think>\nHm.\n</think>\n\nFirst."),
            TURNS[2],
            assistant("<think>\nWell.\n</think>\n\nSecond."),
        ]
    },
    "tools not called": {"messages": TURNS, "tools": TOOLS},
    "a call": with_tools(call("", ARGUMENTS)),
    "a call as text": with_tools(call(None, json.dumps(ARGUMENTS))),
    "a last call": {"messages": [TURNS[0], call("Let me look.", ARGUMENTS)], "tools": TOOLS},
}


def tokenizer_for(template, folder, *, sentencepiece=False):
    """Saves one that has the template's tags as special tokens, as its model's own has."""
    if sentencepiece:
        alphabet = [f"<0x{byte:02X}>" for byte in range(256)]
        trained = Tokenizer(models.BPE())
        trained.pre_tokenizer = pre_tokenizers.Metaspace()
        trained.train_from_iterator([json.dumps(CONVERSATIONS)], BpeTrainer(show_progress=False))
        model = json.loads(trained.to_str())["model"]
        vocab = {piece: id for id, piece in enumerate([*alphabet, *sorted(model["vocab"])])}
        merges = [tuple(merge) for merge in model["merges"]]
        tokenizer = Tokenizer(models.BPE(vocab, merges, byte_fallback=True))
        spaces = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        tokenizer.normalizer = normalizers.Sequence(spaces)
        tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback()])
    else:
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = BpeTrainer(initial_alphabet=alphabet, show_progress=False)
        tokenizer.train_from_iterator([json.dumps(CONVERSATIONS, ensure_ascii=False)], trainer)
    tags = sorted({"<s>", "</s>", *re.findall(TAG, template)})
    tokenizer.add_special_tokens([AddedToken(tag, normalized=False) for tag in tags])
    wrapped = PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", chat_template=template
    )
    wrapped.save_pretrained(folder)
    return wrapped


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def prepared(data, prefix, *flags):
    """The ids and the mask of each document."""
    command = ["prepare", "--json", "--input", data, "--output-prefix", prefix, *flags]
    report = json.loads(run(BINARY, *command))
    tokens = np.fromfile(report["path"], report["dtype"]).tolist()
    mask = np.fromfile(report["path"] + ".loss", np.uint8).tolist()
    ends = np.fromfile(report["path"] + ".index", np.uint64).tolist()
    return [(tokens[a:b], mask[a:b]) for a, b in itertools.pairwise([0, *ends])]


def targets_of(ids, mask, tokenizer):
    """The text of each run of targets."""
    runs = itertools.groupby(zip(ids, mask, strict=True), key=lambda token: token[1])
    return [tokenizer.decode([id for id, _ in run]) for is_target, run in runs if is_target]
