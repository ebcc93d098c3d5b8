"""Public chat templates give transformers' ids, and the answers as targets."""

import datetime
import re

import pytest
from chat_support import (
    CONVERSATIONS,
    TEMPLATES,
    TURNS,
    assistant,
    prepared,
    targets_of,
    tokenizer_for,
    user,
    write_lines,
)
from jinja2 import TemplateError
from transformers import AutoTokenizer
from transformers.utils import chat_template_utils

DEEPSEEK = "<｜end▁of▁sentence｜>"
EMPTY_THOUGHT = "<think>\n\n</think>\n\n"
# What each of these trains on for an answer, and for the last one if that differs.
ANSWERS = {
    "cohere": ["{}<|END_OF_TURN_TOKEN|>"],
    "cohere2": ["{}<|END_RESPONSE|><|END_OF_TURN_TOKEN|>"],
    "deepseek_r1_distill": ["{}" + DEEPSEEK],
    "deepseekv3": ["{}" + DEEPSEEK],
    "gemma": ["{}<end_of_turn>"],
    "gemma3": ["{}<end_of_turn>"],
    "gemma4": ["{}<turn|>"],
    "glm4moe": ["\n<think></think>\n{}<|user|>", "\n<think></think>\n{}"],
    "gptoss": ["<|channel|>final<|message|>{}<|end|>", "<|channel|>final<|message|>{}<|return|>"],
    "lfm2": ["{}<|im_end|>"],
    "llama3": ["{}<|eot_id|>"],
    "llama3_1": ["{}<|eot_id|>"],
    "llama3_1_v2": ["{}<|eot_id|>"],
    "llama3_2": ["{}<|eot_id|>"],
    "mistral": [" {}</s>"],
    "olmo3_instruct": ["{}<|im_end|>", "{}</s>"],
    "phi3": ["{}<|end|>"],
    "phi3_5": ["{}<|end|>"],
    "phi4": ["{}<|im_end|>"],
    "phi4_mini": ["{}<|end|>"],
    "qwen2": ["{}<|im_end|>"],
    "qwen2_5": ["{}<|im_end|>"],
    "qwen3": ["{}<|im_end|>", EMPTY_THOUGHT + "{}<|im_end|>"],
    "qwen3_coder": ["{}<|im_end|>"],
    "smollm2": ["{}<|im_end|>"],
}
# These write nothing of a string, so transformers must be given lists of parts.
TAKE_ONLY_PARTS = ("idefics", "smolvlm", "llava_next")
# These write neither a call nor its result, so nothing shows where an empty answer ends.
REFUSED = {"olmo3_think": ["a call", "a call as text"]}
NAMES = sorted({path.stem for path in TEMPLATES.glob("*.jinja")} | set(ANSWERS))


@pytest.fixture(autouse=True)
def pinned_date(monkeypatch):
    class Pinned(datetime.datetime):
        @classmethod
        def now(cls):
            return cls(2024, 7, 26)

    monkeypatch.setattr(chat_template_utils, "datetime", Pinned)


def in_parts(messages):
    parts = [
        message["content"] and [{"type": "text", "text": message["content"]}]
        for message in messages
    ]
    return [message | {"content": part} for message, part in zip(messages, parts, strict=True)]


def check(name, tokenizer, source, folder):
    """Holds `prepare` to transformers on each conversation that the template takes. Gives the texts
    of their targets."""
    has_tags = "endgeneration" in re.sub(r"{#.*?#}", "", tokenizer.chat_template, flags=re.DOTALL)
    expected = {}
    for case, record in CONVERSATIONS.items():
        if case in REFUSED.get(re.sub(r"_v\d+$", "", name), []):
            continue
        messages = record["messages"]
        try:
            expected[case] = tokenizer.apply_chat_template(
                in_parts(messages) if name.startswith(TAKE_ONLY_PARTS) else messages,
                tools=record.get("tools"),
                return_dict=True,
                return_assistant_tokens_mask=has_tags,
            )
        except (TemplateError, TypeError):
            # It has no system role, or no tools, or wants its arguments in the other form.
            assert case not in ("one turn", "several turns")

    data = write_lines(folder / "a.jsonl", [CONVERSATIONS[case] for case in expected])
    documents = prepared(data, folder / "out", "--tokenizer", source, "--cache-dir", folder)
    targets = {}
    for (case, theirs), (ids, mask) in zip(expected.items(), documents, strict=True):
        assert ids == theirs["input_ids"], case
        targets[case] = targets_of(ids, mask, tokenizer)
        if has_tags:
            assert mask == theirs["assistant_masks"], case
            continue
        answers = [turn for turn in CONVERSATIONS[case]["messages"] if turn["role"] == "assistant"]
        for answer, text in zip(answers, targets[case], strict=True):
            assert "QUERY" not in text, case
            if "tool_calls" not in answer:
                assert answer["content"].split("</think>")[-1].strip() in text, case
    return targets


def assert_are_the_answers(name, targets):
    forms = ANSWERS[name]
    earlier, last = forms[0], forms[-1]
    *first_answers, last_answer = [turn["content"] for turn in TURNS[1::2]]
    expected = [*map(earlier.format, first_answers), last.format(last_answer)]
    for case in {"several turns", "a system turn", "tools not called"} & set(targets):
        assert targets[case] == expected, case


@pytest.mark.parametrize("name", NAMES)
def test_a_public_template_gives_the_ids_of_transformers_and_exact_targets(name, tmp_path):
    tokenizer = tokenizer_for((TEMPLATES / f"{name}.jinja").read_text(), tmp_path / "model")
    targets = check(name, tokenizer, tmp_path / "model", tmp_path)
    if name in ANSWERS:
        assert_are_the_answers(name, targets)


def test_a_models_own_tokenizer_and_template_come_from_the_hub(tmp_path):
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    targets = check("smollm2", AutoTokenizer.from_pretrained(model), model, tmp_path)
    assert_are_the_answers("smollm2", targets)


@pytest.mark.parametrize("name", ["gemma3", "mistral", "phi3"])
def test_the_spaces_that_sentencepiece_adds_move_no_edge(name, tmp_path):
    template = (TEMPLATES / f"{name}.jinja").read_text()
    tokenizer = tokenizer_for(template, tmp_path / "model", sentencepiece=True)
    targets = check(name, tokenizer, tmp_path / "model", tmp_path)["several turns"]
    answers = [ANSWERS[name][0].format(turn["content"]) for turn in TURNS[1::2]]
    assert [text.lstrip(" ") for text in targets] == [text.lstrip(" ") for text in answers]


def test_qwen3_trains_on_calls_and_on_the_thoughts_that_it_keeps(tmp_path):
    tokenizer = tokenizer_for((TEMPLATES / "qwen3.jinja").read_text(), tmp_path / "model")
    targets = check("qwen3", tokenizer, tmp_path / "model", tmp_path)
    assert targets["thoughts"] == [
        "First.<|im_end|>",
        "<think>\nWell.\n</think>\n\nSecond.<|im_end|>",
    ]
    arguments = '{"city": "Zürich <1>", "days": 3, "step": 1e-07, "exact": true, "hours": [6, 7.5]}'
    call = (
        f'<tool_call>\n{{"name": "get_weather", "arguments": {arguments}}}\n</tool_call><|im_end|>'
    )
    assert targets["a call"][:2] == [call, "It is 21 °C.<|im_end|>"]


def test_values_are_spelled_as_python_spells_them(tmp_path):
    values = [
        None,
        True,
        1.0,
        1e16,
        1e-5,
        -0.0,
        2**63,
        "it's",
        "a \"b\" 'c' \\ \n\x7f\xa0é\u200b🙂",
        [],
        {},
    ]
    spellings = [
        "value",
        "[value]",
        "value | string | trim",
        "value | tojson",
        "{'b': [value], 'a': {}} | tojson(indent=2, sort_keys=true)",
        "[value, 1] | tojson(separators=(',', ':'), ensure_ascii=true)",
        "[value is iterable, value is sequence, value is mapping, value is number]",
    ]
    template = (
        "{% for value in tools and tools[0].all or [] %}"
        + "|".join(f"{{{{ {spelling} }}}}" for spelling in spellings)
        + "{% endfor %}{% for message in messages %}<|{{ message.role }}|>"
        + "{{ message.content.strip() }}</s>{% endfor %}"
    )
    tokenizer = tokenizer_for(template, tmp_path / "model")
    record = {"messages": [user("\x1c a \x1f"), assistant("b")], "tools": [{"all": values}]}
    data = write_lines(tmp_path / "a.jsonl", [record])
    [(ids, mask)] = prepared(data, tmp_path / "out", "--tokenizer", tmp_path / "model")
    text = tokenizer.apply_chat_template(record["messages"], tools=record["tools"], tokenize=False)
    assert tokenizer.decode(ids) == text
    assert targets_of(ids, mask, tokenizer) == ["b</s>"]
