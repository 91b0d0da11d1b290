"""A `ScoreTable` as plain text, Markdown or LaTeX. Labels are escaped, so they are never markup."""

import re
from collections.abc import Callable

from rich.cells import cell_len

from unveil.metrics.table import ScoreTable

# Inline markup, math and emoji codes, and the characters that start a GitHub autolink.
_MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]<>|&~$^#@:]|(?<=www)\.", re.IGNORECASE)
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # Arguments of a preceding \\ otherwise.
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
    }
)
_FORMULA_PREFIXES = tuple("=+-@＝＋－＠")


def escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", text)


def escape_latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", text.translate(_LATEX_ESCAPES))  # "--" is a ligature.


def escape_csv(text: str) -> str:
    """Prefix an apostrophe to `text` if a spreadsheet would evaluate it."""
    return f"'{text}" if text.lstrip().startswith(_FORMULA_PREFIXES) else text


def format_text(table: ScoreTable, use_ansi: bool = False) -> str:
    """An asterisk marks each bold cell. `use_ansi` also sets it in bold on a terminal."""
    rows = _render_cells(table, str, lambda cell, is_bold: f"*{cell}" if is_bold else cell)
    rows = _pad_cells(rows, len(table.labels))
    for row_index, column in table.bold_cells if use_ansi else ():
        rows[row_index + 1][column] = f"\x1b[1m{rows[row_index + 1][column]}\x1b[0m"
    lines = [*("  ".join(row) for row in rows), "", *["* is the best."] * bool(table.bold_cells)]
    return "\n".join([*lines, *table.footnotes, ""])


def format_markdown(table: ScoreTable) -> str:
    rows = _render_cells(table, escape_markdown, lambda cell, is_bold: f"**{cell}**" if is_bold else cell)
    header, *body = (f"| {' | '.join(row)} |" for row in _pad_cells(rows, len(table.labels)))
    alignment = "|" + ":---|" * len(table.labels) + "---:|" * len(table.metrics)
    footnotes = (f"- {escape_markdown(footnote)}" for footnote in table.footnotes)
    return "\n".join([header, alignment, *body, "", *footnotes, ""])


def format_latex(table: ScoreTable, rule_index: int) -> str:
    """A booktabs `tabular`, with a rule before row `rule_index` and the footnotes as comments."""
    rows = _render_cells(
        table, escape_latex, lambda cell, is_bold: rf"$\mathbf{{{cell}}}$" if is_bold else f"${cell}$"
    )
    header, *body = (" & ".join(row).replace(" [", r"\ [") + r" \\" for row in rows)
    if rule_index < len(body):
        body.insert(rule_index, r"\midrule")
    columns = "l" * len(table.labels) + "r" * len(table.metrics)
    comments = (f"% {line}" for line in (r"Needs \usepackage{booktabs}.", *table.footnotes))
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *body, r"\bottomrule"]
    return "\n".join([*comments, *lines, r"\end{tabular}", ""])


def _render_cells(
    table: ScoreTable, escape: Callable[[str], str], render_score: Callable[[str, bool], str]
) -> list[list[str]]:
    """Return the header and the rows. `render_score` takes a score's text and whether it is bold."""
    rows = [list(map(escape, table.header))]
    for row_index, row in enumerate(table.rows):
        rows.append(
            [
                escape(cell)
                if column < len(table.labels)
                else render_score(cell, (row_index, column) in table.bold_cells)
                for column, cell in enumerate(row)
            ]
        )
    return rows


def _pad_cells(rows: list[list[str]], label_count: int) -> list[list[str]]:
    """Align labels left and scores right."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def pad_cell(column: int, cell: str) -> str:
        padding = " " * (widths[column] - cell_len(cell))
        return cell + padding if column < label_count else padding + cell

    return [[pad_cell(column, cell) for column, cell in enumerate(row)] for row in rows]
