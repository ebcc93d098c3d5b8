"""Runs the commands of the tutorial and the guides, as a reader would. .ci/manual calls it.

    PRETRAIN_LOADER=BINARY python run_pages.py [PAGE...]

A page's `sh` and `python` blocks run in order, in one shell that stops at the first failure. A
`text` block is what the block before it must print; `…` stands for anything within a line. A
comment on the line before a block changes that:

    <!-- save: NAME -->       write the block to this file
    <!-- append: NAME -->     add it to the end of this file
    <!-- status: N -->        the block must fail, with this exit status
    <!-- not run: REASON -->  leave it out, and say so

`<!-- needs: NAME -->` anywhere in a page starts one of SERVICES for it.
"""

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
GUIDES = ROOT / "docs/guides"
# It makes the sample data, with which every other guide starts.
FIRST_GUIDE = GUIDES / "README.md"
SECONDS_FOR_A_PAGE = 300
BLOCK = re.compile(r"(?m)^(?:<!-- ([a-z ]+): (.+) -->\n)?```(\w*)\n((?:.*\n)*?)```$")

ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    # Open MPI refuses root and more ranks than cores, and is slow to look for a network.
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    # No page may reach a real store, or use real keys.
    "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_EC2_METADATA_DISABLED": "true",
}

SERVICES = {
    # The bucket `corpora`, which holds the page's folder.
    "s3": """
        exec 3< <(tests/slow-store . --bucket corpora)
        read -r AWS_ENDPOINT_URL <&3
    """,
    # With SBATCH_WAIT, `sbatch` ends as its job does.
    "slurm": """
        cluster=$(mktemp -d)
        trap 'cat slurm-*.out; tests/local-slurm down "$cluster"; rm -rf "$cluster"' EXIT
        exports=$(LOCAL_SLURM_PORT=17040 tests/local-slurm up "$cluster")
        eval "$exports"
        export SBATCH_WAIT=1 MASTER_ADDR=127.0.0.1
    """,
}


class PageError(Exception):
    pass


@dataclass
class Command:
    line: int
    shell: str
    status: int = 0
    prints: list[str] = field(default_factory=list)


def commands_of(page: Path) -> list[Command]:
    text = page.read_text()
    blocks = list(BLOCK.finditer(text))
    if len(re.findall(r"(?m)^\s*(```|~~~)", text)) != 2 * len(blocks):
        raise PageError(f"{page}: a block is indented or not closed, and would not be run")

    commands: list[Command] = []
    for block in blocks:
        note, argument, language, body = block.groups()
        line = text.count("\n", 0, block.start(4))
        if note == "not run":
            print(f"{page.relative_to(ROOT)}:{line}: not run: {argument}")
        elif note in ("save", "append"):
            arrow = ">" if note == "save" else ">>"
            commands.append(Command(line, f"printf %s {shlex.quote(body)} {arrow}{argument}"))
        elif (note, language) == ("status", "sh"):
            shell = f"set +e; (set -e\n{body}); echo $? >.status-{line}; set -e"
            commands.append(Command(line, shell, int(argument)))
        elif (note, language) == (None, "sh"):
            commands.append(Command(line, body))
        elif (note, language) == (None, "python"):
            commands.append(Command(line, f"python -c {shlex.quote(body)}"))
        elif (note, language) == (None, "text") and commands:
            commands[-1].prints += body.splitlines()
        else:
            raise PageError(f"{page}:{line}: this block can be neither run nor checked")
    return commands


def make_checkout(folder: Path) -> None:
    """Makes a folder that looks like the repository's root after ./setup.sh."""
    folder.mkdir()
    for name in "docs", "python", "slurm", "tests":
        (folder / name).symlink_to(ROOT / name)
    (folder / "pretrain_loader").symlink_to(Path(os.environ["PRETRAIN_LOADER"]).resolve(True))


def run_shell(script: str, folder: Path) -> tuple[int, str]:
    """Gives its status and what it printed, and leaves none of its processes running."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    environment |= ENVIRONMENT
    environment["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    # The loader's cache starts empty, but models are not downloaded again.
    user_cache = os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")
    environment.setdefault("HF_HOME", f"{user_cache}/huggingface")
    environment["XDG_CACHE_HOME"] = str(folder.parent / "cache")
    log = folder / ".log"
    with log.open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-euo", "pipefail", "-c", script],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        return shell.wait(SECONDS_FOR_A_PAGE), log.read_text()
    except subprocess.TimeoutExpired:
        return 124, f"{log.read_text()}\nstill running after {SECONDS_FOR_A_PAGE} s"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGTERM)
        shell.wait()


def check_output(command: Command, output: str) -> str | None:
    """Gives the first of the lines that it must print that it has not, in their order."""
    lines = iter(" ".join(line.split()) for line in output.splitlines())
    for expected in filter(str.strip, command.prints):
        pattern = ".*".join(map(re.escape, " ".join(expected.split()).split("…")))
        if not any(re.fullmatch(pattern, line) for line in lines):
            return expected
    return None


def run_page(page: Path, folder: Path) -> None:
    began = time.monotonic()
    name = page.relative_to(ROOT)
    commands = commands_of(page)
    script = [SERVICES[need] for need in re.findall(r"<!-- needs: (.+) -->", page.read_text())]
    script += [f"{{\n{command.shell}\n}} &>.output-{command.line}" for command in commands]
    status, log = run_shell("\n".join(script), folder)

    outputs = {command.line: folder / f".output-{command.line}" for command in commands}
    if status != 0:
        line = max((line for line, output in outputs.items() if output.exists()), default=0)
        output = outputs[line].read_text() if line else ""
        raise PageError(f"{name}:{line}: ended with status {status}\n{output}{log}")
    for command in commands:
        output = outputs[command.line].read_text()
        if command.status:
            status = int((folder / f".status-{command.line}").read_text())
            if status != command.status:
                raise PageError(f"{name}:{command.line}: ended with status {status}\n{output}")
        if missing := check_output(command, output):
            raise PageError(f"{name}:{command.line}: did not print {missing!r}\n{output}")
    print(f"{name}: {len(commands)} blocks passed in {time.monotonic() - began:.0f} s", flush=True)


def run_pages(pages: list[Path], scratch: Path) -> list[BaseException]:
    with_data = scratch / "sample-data"
    make_checkout(with_data)
    run_page(FIRST_GUIDE, with_data)

    def run_in_own_folder(page: Path) -> None:
        folder = scratch / page.stem
        if page.parent == GUIDES:
            shutil.copytree(with_data, folder, symlinks=True, ignore=shutil.ignore_patterns(".*"))
        else:
            make_checkout(folder)
        run_page(page, folder)

    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(run_in_own_folder, page) for page in pages if page != FIRST_GUIDE]
    return [error for run in runs if (error := run.exception())]


def main() -> int:
    every_page = [ROOT / "docs/tutorial.md", *sorted(GUIDES.glob("*.md"), reverse=True)]
    pages = [Path(name).resolve() for name in sys.argv[1:]] or every_page
    with tempfile.TemporaryDirectory() as scratch:
        errors = run_pages(pages, Path(scratch))
    for error in errors:
        print(f"\nerror: {error}", file=sys.stderr)
    return 1 if errors else 0


if __name__ == "__main__":
    sys.exit(main())
