"""The raw figures, and the JSON file that keeps them between partial runs."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

Run = dict[str, float]


@dataclass
class Section:
    machine: str
    date: str
    data_bytes: int
    seconds: float
    rounds: int
    versions: dict[str, str] = field(default_factory=dict)
    # Each contender's runs, one a round.
    runs: dict[str, list[Run]] = field(default_factory=dict)
    # Why there are none.
    not_measured: str = ""


Results = dict[str, Section]


def load(path: Path) -> Results:
    if not path.exists():
        return {}
    try:
        return {name: Section(**fields) for name, fields in json.loads(path.read_text()).items()}
    except (ValueError, TypeError, AttributeError) as error:
        raise SystemExit(f"{path} does not hold these figures ({error}); remove it") from error


def to_json(results: Results) -> str:
    """With a line for each run, so that the file can be read and compared."""

    def block(lines: list[str], depth: int, brackets: str = "{}") -> str:
        inner = ",\n".join(" " * (depth + 1) + line for line in lines)
        return f"{brackets[0]}\n{inner}\n{' ' * depth}{brackets[1]}" if lines else brackets

    def line(run: Run) -> str:
        return json.dumps({key: round(it, 8 if it < 1e3 else None) for key, it in run.items()})

    sections = []
    for name, section in results.items():
        fields = {key: json.dumps(value) for key, value in asdict(section).items()}
        runs = [
            f"{json.dumps(contender)}: {block([line(run) for run in runs], 3, '[]')}"
            for contender, runs in section.runs.items()
        ]
        fields["runs"] = block(runs, 2)
        sections.append(f'"{name}": ' + block([f'"{key}": {it}' for key, it in fields.items()], 1))
    return block(sections, 0) + "\n"
