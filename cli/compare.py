"""`intfedsv compare`: IntFedSV beside the baselines, and the paper's ablations."""

import sys
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from ..common.logs import printable
from . import options
from .terminal import print_table

if TYPE_CHECKING:
    from ..server.comparison.results import Comparison, Intervals, Method


class ComparisonFormat(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"


def compare(
    folder: options.Folder = options.RUNS,
    run: options.WhichRun = None,
    output: Annotated[
        ComparisonFormat, Option("--format", case_sensitive=False)
    ] = ComparisonFormat.table,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Also draw it, as .png, .svg or .pdf.")
    ] = None,
    discount: options.Discount = None,
    threshold: options.Threshold = None,
    discounts: Annotated[
        list[float] | None,
        Option("--sweep-discount", help="Repeat for each step. Default: 0, 0.2, … 1."),
    ] = None,
    thresholds: Annotated[
        list[float] | None,
        Option("--sweep-threshold", help="Repeat for each. Default: 0.001, 0.005, 0.01, 0.05."),
    ] = None,
    tmr_decay: Annotated[
        float | None, Option(help="Each round's weight over the one before. Default: 0.8.")
    ] = None,
    tmr_cutoff: Annotated[
        float | None, Option(help="TMR stops when the weight falls to this. Default: 0.05.")
    ] = None,
    overrides: options.TaskOverrides = None,
) -> None:
    """Compare IntFedSV with MR, TMR, GTG and ComFedSV. Evaluates the rounds that are missing."""
    from ..server.comparison import Choices, compare_run
    from ..server.ledger import Ledger

    if plot:
        from ..server.comparison.plot import check_plot_path

        check_plot_path(plot)
    given: dict[str, Any] = {"discounts": discounts, "thresholds": thresholds}
    given |= {"tmr_decay": tmr_decay, "tmr_cutoff": tmr_cutoff}
    choices = Choices(discount, threshold, **{k: v for k, v in given.items() if v is not None})
    with Ledger(folder) as ledger:
        comparison = compare_run(ledger, ledger.run(run), choices, overrides or ())
    if output is ComparisonFormat.table:
        _print_comparison(comparison)
    else:
        text = comparison.as_json() if output is ComparisonFormat.json else comparison.as_csv()
        sys.stdout.buffer.write(text.encode())
    if plot:
        from ..server.comparison.plot import save_plot

        save_plot({f"{comparison.run} ({comparison.task})": comparison}, plot)


def _print_comparison(comparison: Comparison) -> None:
    methods, own = comparison.methods, comparison.intervals
    print(
        printable(f"{comparison.run} ({comparison.task}): {comparison.metric} ")
        + f"{comparison.final_score:.4f} after {comparison.rounds} rounds. "
        + f"Discount {own.discount:g}, threshold {own.threshold:g}.\n"
    )
    rows = [
        [client, *(_value(method, i) for method in methods)]
        for i, client in enumerate(comparison.clients)
    ]
    rows.append([""] * len(rows[0]))
    rows.append(["deviation", *(_figure(m.standard_deviation, ".4f") for m in methods)])
    rows.append(["improvement", *(_figure(m.improvement_rate, "z.1%") for m in methods)])
    rows.append(["evaluations", *(f"{m.evaluations:,}" for m in methods)])
    first = "value (normalised)"
    print_table([first, *(method.name for method in methods)], rows, text={first})
    _print_sweep("discount", comparison.discount_sweep, comparison.clients)
    _print_sweep("threshold", comparison.threshold_sweep, comparison.clients)
    print("", *map(printable, comparison.notes), sep="\n")


def _print_sweep(setting: str, steps: Sequence[Intervals], clients: Sequence[str]) -> None:
    rows = [
        [client, *(f"[{step.lower[i]:z.3f}, {step.upper[i]:z.3f}]" for step in steps)]
        for i, client in enumerate(clients)
    ]
    if setting == "threshold":
        rows.append(["valued rounds", *(str(len(step.valued_rounds)) for step in steps)])
        rows.append(["evaluations", *(f"{step.evaluations:,}" for step in steps)])
    print()
    print_table([setting, *(f"{getattr(step, setting):g}" for step in steps)], rows, text={setting})


def _value(method: Method, client: int) -> str:
    normalised = method.normalised[client] if method.normalised else None
    return f"{method.values[client]:z.4f} " + f"({_figure(normalised, 'z.1%')})".rjust(8)


def _figure(value: float | None, style: str) -> str:
    return "–" if value is None else format(value, style)
