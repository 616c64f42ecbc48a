"""Logs for standard error and tables for standard output. No text is ever read as markup."""

import logging
import sys
from collections.abc import Iterable, Sequence


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        label = f"{record.levelname.capitalize()}: " if record.levelno > logging.INFO else ""
        return label + printable(record.message)


def printable(text: str) -> str:
    """Text from a file or another machine must not steer the terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def show_logs(level: int) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter())
    logger = logging.getLogger("intfedsv")
    logger.handlers = [handler]
    logger.propagate = False
    logger.setLevel(level)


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
