"""The main rates as an SVG bar chart."""

import statistics
from html import escape

from . import names
from .results import Results

# A page's theme is not known to an image in it, so these have enough contrast with white and black.
INK, OURS, THEIRS = "#737b85", "#2f7fdc", "#a0a7b0"
WIDTH, LABELS, BARS, LINE = 680, 215, 400, 19

# A section, its title, and the contenders to leave out.
PANELS = [
    ("peers", "Warm cache", [names.DOCUMENTS, names.MEGATRON_ORDER]),
    ("python", "From Python, warm cache", []),
    ("cold", "Cold cache", [names.IO_READ, names.COMPUTING, names.SHARDS, names.VERIFY]),
]


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{attributes}>{escape(words.replace("`", ""))}</text>'


def panel(top: int, title: str, rates: dict[str, float]) -> list[str]:
    shapes = [text(LABELS, top, f"{title}: million tokens/s", ' font-weight="bold"')]
    for line, name in enumerate(sorted(rates, key=rates.__getitem__, reverse=True), 1):
        y, rate = top + LINE * line, rates[name]
        length = max(1, BARS * rate / max(rates.values()))
        colour = OURS if name.startswith(names.DEFAULTS) else THEIRS
        shapes += [
            text(LABELS - 8, y, name, ' text-anchor="end"'),
            f'<rect x="{LABELS}" y="{y - 11}" width="{length:.1f}" height="13" fill="{colour}"/>',
            text(LABELS + length + 6, y, f"{rate:,.0f}" if rate >= 20 else f"{rate:.1f}"),
        ]
    return shapes


def svg(results: Results) -> str:
    shapes, top = [], LINE
    for section, title, left_out in PANELS:
        if section in results:
            rates = {
                name: statistics.median(run["best_tokens_per_s"] for run in runs) / 1e6
                for name, runs in results[section].runs.items()
                if name not in left_out
            }
            shapes += panel(top, title, rates)
            top += LINE * (len(rates) + 2)
    note = "Medians of each run's best window. Each panel has its own scale."
    shapes.append(text(LABELS, top - 6, note if shapes else "No peer has been measured."))
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{top}" role="img" '
        f'viewBox="0 0 {WIDTH} {top}" font-family="sans-serif" font-size="13" fill="{INK}">'
    )
    return "\n".join([opening, "<title>Tokens per second</title>", *shapes, "</svg>\n"])
