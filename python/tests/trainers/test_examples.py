"""The examples, under the real launcher."""

import json
import re
import sys

import pytest
from support import LAUNCHERS, ROOT, VOCAB_SIZE, run

EXAMPLES = ROOT / "python/examples"


@pytest.mark.parametrize("host", ["huggingface", "accelerate", "lightning"])
def test_an_example_trains_and_resumes_on_another_number_of_processes(host, corpus, tmp_path):
    script = sys.executable, EXAMPLES / f"with_{host}.py"
    flags = "--data-path", corpus, "--output", tmp_path / "run", "--vocab-size", VOCAB_SIZE
    first = run(*LAUNCHERS["torchrun"](2), *script, *flags, "--seq-length", 16, "--steps", 4)
    again = run(*script, *flags, "--seq-length", 16, "--steps", 4)
    found = [re.search(r"validation loss (\S+) at step 4", printed) for printed in (first, again)]
    assert float(found[0][1]) == pytest.approx(float(found[1][1]), abs=2e-5)


# It trains a real model on a CPU, which other tests may be using too.
@pytest.mark.timeout(1000)
def test_smollm2_learns_from_a_file_of_messages(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with open(tmp_path / "chat.jsonl", "w") as file:
        for n in range(27):
            turns = ("user", f"What follows {n}?"), ("assistant", f"Quack, {n + 1}, quack.")
            messages = [{"role": role, "content": content} for role, content in turns]
            print(json.dumps({"messages": messages}), file=file)
    flags = "--data-path", tmp_path / "chat.jsonl", "--output", tmp_path / "tuned"
    printed = run(sys.executable, EXAMPLES / "fine_tune_chat.py", *flags, timeout=900)
    before, after = re.search(r"validation loss (\S+) before, and (\S+) after", printed).groups()
    assert float(after) < float(before) / 2
    assert (tmp_path / "tuned/model.safetensors").exists()
