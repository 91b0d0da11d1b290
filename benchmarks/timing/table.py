"""Markdown rows, printed one at a time."""

COLUMN_WIDTHS = {
    "Feature": 16,
    "Input": 40,
    "Interface": 9,
    "Seconds": 7,
    "Baseline seconds": 16,
    "Ratio": 6,
    "Peak MB": 7,
}


def print_row(*cells: str) -> None:
    """Missing trailing cells are empty."""
    padded = [*cells, *[""] * (len(COLUMN_WIDTHS) - len(cells))]
    print("|", " | ".join(map(str.ljust, padded, COLUMN_WIDTHS.values(), strict=True)), "|", flush=True)


def print_header() -> None:
    print_row(*COLUMN_WIDTHS)
    print_row(*("-" * width for width in COLUMN_WIDTHS.values()))


def format_number(value: float) -> str:
    """Keep three significant digits, without an exponent."""
    exponent = int(f"{value:.2e}".partition("e")[2])
    return f"{value:.{max(0, 2 - exponent)}f}"
