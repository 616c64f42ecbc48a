"""A report for the terminal."""

import itertools
import textwrap
from collections.abc import Callable

from ..common.logs import printable
from ..server.reports.model import ClientReport, Report, Rule
from .terminal import print_table


def print_report(report: Report) -> None:
    _print_paragraph(_headline(report))
    print()
    columns = _columns(report)
    clients = sorted(report.clients, key=lambda client: (-client.share, -client.midpoint))
    rows = ([cell(client) for cell in columns.values()] for client in clients)
    print_table(list(columns), rows, text={"client", "flags"})
    remarks = [report.estimate.sentence] if report.estimate else []
    remarks += _rule_notes(report.rule) if report.rule else []
    for client in clients:
        remarks += [f"{client.name}, {found.flag}: {found.sentence}" for found in client.evidence]
        remarks += [f"{client.name}: {client.note}"] if client.note else []
    remarks += report.notes + _count_notes(clients)
    if remarks:
        print()
    for remark in remarks:
        _print_paragraph(remark)


def _columns(report: Report) -> dict[str, Callable[[ClientReport], str]]:
    columns: dict[str, Callable[[ClientReport], str]] = {
        "client": lambda client: client.name,
        "lower": lambda client: f"{client.lower:z.4f}",
        "upper": lambda client: f"{client.upper:z.4f}",
        "midpoint": lambda client: _within(client.midpoint, client.error),
        "gain": lambda client: _within(client.gain, client.gain_error),
        "share": lambda client: f"{client.share:.1%}",
        "amount": lambda client: "" if client.amount is None else f"{client.amount:,.2f}",
        "ε": lambda client: "" if client.epsilon is None else f"{client.epsilon:.3g}",
        "flags": lambda client: ", ".join(client.flags),
    }
    return {title: cell for title, cell in columns.items() if any(map(cell, report.clients))}


def _within(value: float | None, error: float | None) -> str:
    if value is None:
        return ""
    return f"{value:z.4f}" + ("" if error is None else f" ± {error:.4f}")


def _headline(report: Report) -> str:
    parts = []
    if run := report.run:
        parts.append(
            f"{run.name} ({run.task}): {run.metric} {run.initial_score:.4f} → "
            f"{run.final_score:.4f} in {len(report.rounds)} rounds."
        )
    if report.threshold is not None:
        parts.append(
            f"Valued rounds: {_ranges(report.valued_rounds)} (threshold {report.threshold:g})."
        )
    return " ".join([*parts, f"Discount {report.discount:g}."])


def _ranges(numbers: list[int]) -> str:
    groups = itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    spans = [[number for _, number in group] for _, group in groups]
    return ", ".join(f"{s[0]}–{s[-1]}" if len(s) > 1 else str(s[0]) for s in spans) or "none"


def _rule_notes(rule: Rule) -> list[str]:
    notes = ["Training slots went by value."] if rule.selection == "by-value" else []
    if rule.aggregation == "by-value":
        whom = "; ".join(f"{name} in {_ranges(rounds)}" for name, rounds in rule.left_out.items())
        notes.append(
            f"Aggregating by value added {rule.added:z.4f} beside the gains. "
            f"It left out {whom or 'nobody'}."
        )
    return notes


def _count_notes(clients: list[ClientReport]) -> list[str]:
    declared = [client.name for client in clients if client.examples_confirmed is False]
    whose = "each client" if len(declared) == len(clients) else ", ".join(declared)
    return [f"The number of examples is as declared by {whose}, unconfirmed."] if declared else []


def _print_paragraph(text: str) -> None:
    print(textwrap.fill(printable(text), 100, subsequent_indent="  ", break_on_hyphens=False))
