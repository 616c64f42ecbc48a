"""Tables for standard output. No text is ever read as markup."""

from collections.abc import Iterable, Sequence

from ..common.logs import printable


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], *, text: set[str]) -> None:
    """Columns named in `text` are set to the left, and the rest, being numbers, to the right."""
    from rich.cells import cell_len

    lines = [header, *([printable(cell) for cell in row] for row in rows)]
    widths = [max(cell_len(line[column]) for line in lines) for column in range(len(header))]
    for line in lines:
        cells = []
        for title, cell, width in zip(header, line, widths, strict=True):
            padding = " " * (width - cell_len(cell))
            cells.append(cell + padding if title in text else padding + cell)
        print("  ".join(cells).rstrip())
