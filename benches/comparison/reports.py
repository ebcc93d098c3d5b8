"""The benchmarks that are scripts of their own. Their figures go into docs/performance.md."""

import json
import subprocess
import sys
from pathlib import Path

from .rig import BENCHES, Rig

# Each is `benches/NAME.py`.
REPORTS = (
    "prepare",
    "chat",
    "packing",
    "plans",
    "steering",
    "tars",
    "object_store",
    "object_store_peers",
)
READ_TEXT = ("prepare", "chat")
FLAGS = {"chat": ["--conversations", "20000"]}


def write_manual_as_sample(path: Path) -> Path:
    """The paragraphs of the manual, for want of other text."""
    pages = sorted((BENCHES.parent / "docs").rglob("*.md"))
    texts = [text for page in pages for text in page.read_text("utf-8").split("\n\n") if text]
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return path


def report(name: str, rig: Rig, python: Path, sample: Path | None) -> None:
    """Prints the script's figures, and keeps them in the scratch folder."""
    paths = [rig.scratch]
    if name in READ_TEXT:
        paths.insert(0, sample or write_manual_as_sample(rig.scratch / "sample.jsonl"))
    command = [python, BENCHES / f"{name}.py", *paths, "--binary", rig.binary, *FLAGS.get(name, [])]
    print(f"benches/{name}.py", file=sys.stderr)
    finished = subprocess.run([*map(str, command)], stdout=subprocess.PIPE, text=True, check=False)
    print(finished.stdout, flush=True)
    if finished.returncode != 0:
        raise SystemExit(f"benches/{name}.py ended with status {finished.returncode}")
    (rig.scratch / f"{name}.txt").write_text(finished.stdout, encoding="utf-8")
