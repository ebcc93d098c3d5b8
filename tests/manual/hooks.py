"""Lets MkDocs build pages that are written to be read in the repository.

A file outside docs/ that a page links to becomes a page under repository/. So does the README. The
site then stands alone, and MkDocs checks those links along with the rest.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
README = ROOT / "README.md"
LINKED_PATH = re.compile(r"(?<=\]\()[^)#:]+(?=[)#])")
LANGUAGES = {".py": "python", ".rs": "rust", ".sh": "sh"}


def on_config(config: MkDocsConfig) -> None:
    config.mdx_configs["toc"]["slugify"] = anchor_as_on_github


def anchor_as_on_github(heading: str, separator: str) -> str:
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", separator)


def place_in_site(path: Path) -> str:
    if path.is_relative_to(DOCS):
        return str(path.relative_to(DOCS))
    return f"repository/{path.relative_to(ROOT)}".removesuffix(".md") + ".md"


def on_files(files: Files, config: MkDocsConfig) -> None:
    linked = {
        (page.parent / link).resolve()
        for page in [README, *DOCS.rglob("*.md")]
        for link in LINKED_PATH.findall(page.read_text())
    }
    for path in sorted(linked | {README}):
        if path.is_file() and not path.is_relative_to(DOCS):
            files.append(File.generated(config, place_in_site(path), content=as_page(path)))


def as_page(path: Path) -> str:
    if path == README:
        return with_links_in_site(path.read_text(), path)
    front = f"---\nsearch:\n  exclude: true\n---\n# `{path.relative_to(ROOT)}`\n\n"
    return f"{front}`````{LANGUAGES.get(path.suffix, 'text')}\n{path.read_text()}`````\n"


def with_links_in_site(markdown: str, page: Path) -> str:
    folder = Path(place_in_site(page)).parent

    def moved(link: re.Match[str]) -> str:
        return os.path.relpath(place_in_site((page.parent / link[0]).resolve()), folder)

    return LINKED_PATH.sub(moved, markdown)


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    if not page.file.generated_by:
        markdown = with_links_in_site(markdown, DOCS / page.file.src_uri)
    # GitHub needs a bar in a table's code to be escaped. MkDocs would show the backslash.
    return re.sub(r"(?m)^\|.*", lambda row: without_escapes_in_code(row[0]), markdown)


def without_escapes_in_code(row: str) -> str:
    return re.sub(r"`[^`]*`", lambda code: code[0].replace(r"\|", "|"), row)
