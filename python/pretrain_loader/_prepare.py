"""Text to tokens, once."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from typing import Literal

from . import _native
from ._ranks import GroupChoice, Ranks
from ._settings import Path, encode


@dataclasses.dataclass(frozen=True, kw_only=True)
class Prepared:
    """What `prepare` made, or found made."""

    path: str
    """The file of tokens, to give as a `data_path`."""
    dtype: str
    """The type of its tokens."""
    tokens: int
    """Their number."""
    documents: int
    """The number of documents."""
    empty_documents: int
    """Those among them that have no tokens."""
    vocab_size: int
    """One more than the tokenizer's greatest id, or 0 if there was no tokenizer."""
    eod_token: int | None
    """The token that was put at the end of each document."""
    skipped_records: int = 0
    """The unusable records that `max_bad_records` let it leave out."""
    targets: int | None = None
    """The tokens that are trained on. `None` if an earlier version made the output."""
    target_share: float | None = None
    """Their share of all the tokens, from 0 to 1."""
    lengths: Mapping[str, int] | None = dataclasses.field(default=None, hash=False)
    """The tokens in a document: its `median`, `p99` and `longest`."""


def prepare(
    input: Path | Sequence[Path],
    output_prefix: Path,
    *,
    tokenizer: Path | None = None,
    append_eod: bool = False,
    field: str | None = None,
    text_unit: Literal["line", "paragraph", "file"] | None = None,
    chat_template: Path | None = None,
    train_on: Literal["assistant", "last", "all"] | None = None,
    keys: str | Mapping[str, str] | None = None,
    max_bad_records: int = 0,
    eod_token: int | None = None,
    bos_token: int | None = None,
    threads: int | None = None,
    timeout: float | None = None,
    max_requests: int | None = None,
    anonymous: bool = False,
    group: GroupChoice = None,
) -> Prepared:
    """Every rank must call this. Tokenizes the input into `{output_prefix}_text_document`.

    A call that is broken off leaves no output, and the next goes on from where it stopped. An
    output that exists is accepted if it was made in the same way, and is otherwise an error.

    Args:
        input: Files, folders, patterns or URLs of JSON, Parquet, Arrow or plain text.
        output_prefix: The start of the output's name.
        tokenizer: A `tokenizer.json`, a folder with one, or a name on the Hugging Face hub.
            Records that are tokenized already need none.
        append_eod: End each document with the tokenizer's end token, or with `eod_token`.
        field: The key or column that holds the text.
        text_unit: What a document of a `.txt` file is. By default, a line.
        chat_template: A file with the template for conversations. By default, the tokenizer's.
        train_on: Which turns of a conversation are targets. By default, the assistant's.
        keys: The data's names for the keys of a layout, such as `{"prompt": "question"}`.
        max_bad_records: Skip up to this many unusable records in all, with a warning for each.
        eod_token: The token that ends a document.
        bos_token: The token that begins one.
        threads: By default, this rank's share of the cores.
        timeout: The seconds to wait for another rank or for a read.
        max_requests: The most requests to an object store that a rank has under way.
        anonymous: Send no credentials to an object store, and look for none.
        group: The ranks that share the work, as for `Loader`.
    """
    request = {
        "input": [input] if isinstance(input, str | os.PathLike) else input,
        "output_prefix": output_prefix,
    }
    settings = {
        "tokenizer": tokenizer,
        "append_eod": append_eod,
        "field": field,
        "text_unit": text_unit,
        "chat_template": chat_template,
        "train_on": train_on,
        "keys": keys,
        "max_bad_records": max_bad_records,
        "eod_token": eod_token,
        "bos_token": bos_token,
        "threads": threads,
        "timeout": timeout,
        "max_requests": max_requests,
        "anonymous": anonymous,
    }
    with Ranks(None, None, group, settings) as ranks:
        report = json.loads(_native.prepare(encode(request), encode(settings), ranks.group))
    return Prepared(**{key.name: report.get(key.name) for key in dataclasses.fields(Prepared)})
