"""The benchmark's tokens cut up in other ways. Each writer fills a folder from the token file."""

import struct
from array import array
from itertools import accumulate
from pathlib import Path

SOURCES, SHARDS = 100, 2500


def write_index(path: Path, tokens: int, documents: int) -> None:
    """A Megatron index of uint16 documents whose lengths differ by one at most."""
    length, longer = divmod(tokens, documents)
    lengths = array("i", [length + 1] * longer + [length] * (documents - longer))
    offsets = array("q", accumulate((2 * length for length in lengths[:-1]), initial=0))
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, documents, documents + 1)
    path.write_bytes(b"".join([header, lengths, offsets, array("q", range(documents + 1))]))


def write_pairs(data: Path, folder: Path, count: int, tokens: int) -> None:
    """The start of the data as `count` Megatron pairs of one document each."""
    with data.open("rb") as file:
        for nth in range(count):
            (folder / f"{nth}.bin").write_bytes(file.read(2 * tokens))
            write_index(folder / f"{nth}.idx", tokens, 1)


def write_sources(data: Path, folder: Path) -> None:
    write_pairs(data, folder, SOURCES, data.stat().st_size // 2 // SOURCES)


def write_shards(data: Path, folder: Path) -> None:
    write_pairs(data, folder, SHARDS, min(40_000, data.stat().st_size // 2 // SHARDS))


def write_scales(data: Path, folder: Path) -> None:
    """The pairs `tenth` and `whole`. Their documents are alike, so a row is the same work."""
    tokens = data.stat().st_size // 2
    documents = tokens // 10 // 600
    with data.open("rb") as file:
        (folder / "tenth.bin").write_bytes(file.read(2 * (tokens // 10)))
    (folder / "whole.bin").symlink_to(Path("..") / data.relative_to(folder.parent))
    write_index(folder / "tenth.idx", tokens // 10, documents)
    write_index(folder / "whole.idx", tokens, 10 * documents)
