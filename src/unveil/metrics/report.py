"""One self-contained HTML page: a table of scores, then each case's images side by side."""

import base64
import io
from bisect import bisect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from importlib.resources import files
from pathlib import Path

import numpy as np
from PIL import Image

from unveil.files.atomic import write_atomic
from unveil.files.errors import UsageError
from unveil.metrics.registry import METRICS, get_sort_key
from unveil.metrics.table import ScoreTable, format_score

# To bound the page size, the first LARGE_ROWS rows have images of LARGE_SIDE pixels, rows up to IMAGE_ROWS
# have SMALL_SIDE pixels, and later rows are text.
LARGE_ROWS, LARGE_SIDE = 40, 640
IMAGE_ROWS, SMALL_SIDE = 1000, 192

Scores = Mapping[str, float]


@dataclass
class _Row:
    rank: float
    name: str
    captions: list[str]
    large: list[str]  # <img> elements, dropped as the row moves down the page.
    small: list[str]


class Report:
    """Collects rows in any order, in bounded memory, and writes them sorted.

    Construct it before scoring starts: the constructor validates `path`.
    """

    def __init__(self, path: Path, title: str, overwrite: bool = False, order: str = "Worst first") -> None:
        if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
            raise UsageError(f"{path}: a report needs a file name that ends in .html")
        if path.exists() and not overwrite:
            raise UsageError(f"{path}: already exists; add --overwrite to replace it")
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path, self._title, self._order = path, title, order
        self._rows: list[_Row] = []

    def add(
        self,
        name: str,
        images: Mapping[str, np.ndarray],
        scores: Mapping[str, Scores] | None = None,
        rank: float | None = None,
    ) -> None:
        """Add a row of float H×W×3 sRGB images in 0–1, each under its label.

        `scores` holds, by the same labels, what `Scorer.add` returned. Rows with the lowest `rank` come
        first; by default it is the first metric of the last scored image, so the worst is first.
        """
        scores = scores or {}
        if rank is None:
            rank = get_sort_key(next(reversed(list(scores.values())), {}))
        index = bisect(self._rows, rank, key=lambda row: row.rank)
        row = _Row(rank, name, [_render_caption(label, scores.get(label, {})) for label in images], [], [])
        if index < IMAGE_ROWS:
            for label, array in images.items():
                image = Image.fromarray((array.clip(0, 1) * 255 + 0.5).astype(np.uint8))
                if index < LARGE_ROWS:
                    row.large.append(_render_image(image, LARGE_SIDE, 80, label))
                row.small.append(_render_image(image, SMALL_SIDE, 65, label))
        self._rows.insert(index, row)
        if len(self._rows) > LARGE_ROWS:
            self._rows[LARGE_ROWS].large.clear()
        if len(self._rows) > IMAGE_ROWS:
            self._rows[IMAGE_ROWS].small.clear()

    def write(self, table: ScoreTable | None = None, errors: Sequence[str] = ()) -> None:
        """Write the page. `errors` has one line for each file that was skipped."""
        parts = [f"<h1>{escape(self._title)}</h1>"]
        if table:
            parts += [_render_table(table), _render_list(table.footnotes, "footnote")]
        if errors:
            parts += [f"<h2>Skipped ({len(errors)})</h2>", _render_list(errors, "errors")]
        parts.append(f"<h2>{escape(self._order)}</h2>")
        articles = [_render_article(number, row) for number, row in enumerate(self._rows, 1)]
        for css_class, first, last, remark in (
            ("large", 0, LARGE_ROWS, ""),
            ("small", LARGE_ROWS, IMAGE_ROWS, "Smaller images below, to limit the page size."),
            ("text", IMAGE_ROWS, None, "No images below, to limit the page size."),
        ):
            if group := articles[first:last]:
                parts.append(f'<p class="footnote">{remark}</p><section class="{css_class}">')
                parts += [*group, "</section>"]
        stylesheet = files("unveil.metrics").joinpath("report.css").read_text(encoding="utf-8")
        page = _PAGE.format(title=escape(self._title), stylesheet=stylesheet, body="\n".join(parts))
        write_atomic(self.path, page.encode(errors="backslashreplace"))  # File names need not be UTF-8.


_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
{stylesheet}</style>
{body}
</html>
"""


def _render_image(image: Image.Image, max_side: int, quality: int, label: str) -> str:
    """Downscale `image` in place to fit `max_side`, and return it as an element."""
    image.thumbnail((max_side, max_side))
    buffer = io.BytesIO()
    image.save(buffer, "WEBP", quality=quality, method=2)
    source = f"data:image/webp;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    size = f'width="{image.width}" height="{image.height}"'
    return f'<img alt="{escape(label)}" {size} loading="lazy" src="{source}">'


def _render_caption(label: str, scores: Scores) -> str:
    values = (f"<span>{METRICS[name].heading} {format_score(name, scores[name])}</span>" for name in scores)
    return f"<figcaption><b>{escape(label)}</b> {' '.join(values)}</figcaption>"


def _render_article(number: int, row: _Row) -> str:
    images = row.large or row.small or [""] * len(row.captions)
    figures = "".join(f"<figure>{i}{c}</figure>" for i, c in zip(images, row.captions, strict=True))
    return f"<article><h3><small>{number}</small> {escape(row.name)}</h3><div>{figures}</div></article>"


def _render_table(table: ScoreTable) -> str:
    def render_row(tag: str, cells: Sequence[str], row_index: int | None = None) -> str:
        styles = ["label"] * len(table.labels) + ["score"] * len(table.metrics)
        styles = [s + " best" * ((row_index, column) in table.bold_cells) for column, s in enumerate(styles)]
        inner = (f'<{tag} class="{s}">{escape(cell)}</{tag}>' for s, cell in zip(styles, cells, strict=True))
        return f"<tr>{''.join(inner)}</tr>"

    body = "".join(render_row("td", row, index) for index, row in enumerate(table.rows))
    return f"<table>{render_row('th', table.header)}{body}</table>"


def _render_list(lines: Iterable[str], css_class: str) -> str:
    return f'<ul class="{css_class}">{"".join(f"<li>{escape(line)}</li>" for line in lines)}</ul>'
