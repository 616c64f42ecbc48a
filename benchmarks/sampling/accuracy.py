"""The estimator's error and coverage on exact tables, against shapiq's best at each budget.

python benchmarks/sampling/accuracy.py TABLES

Run tables.py and baselines.py first. It uses the budgets and seeds that the baselines had.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import numpy as np

from intfedsv.valuation import estimate_interval_shapley, interval_shapley

OURS = "IntFedSV"


def misses_on(path: Path) -> list[tuple[int, dict[str, np.ndarray], np.ndarray]]:
    """For each run: its budget, each estimator's misses, and the error that ours stated."""
    table = np.load(path)
    utilities, weights = table["utilities"], table["weights"]
    n = len(weights)
    truth = interval_shapley(utilities.min(axis=0), utilities.max(axis=0)).midpoint
    found = []
    for run in json.loads(path.with_suffix(".json").read_text())["runs"]:
        ours = estimate_interval_shapley(
            lambda members: utilities[:, members @ (1 << np.arange(n))],
            weights,
            run["budget"] * n,
            seed=run["seed"],
        )
        values = run["values"] | {OURS: ours.midpoint}
        misses = {name: np.array(v) - truth for name, v in values.items() if v is not None}
        found.append((run["budget"], misses, ours.error))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, help="the folder that tables.py filled")
    cells = defaultdict(list)
    for path in sorted(parser.parse_args().tables.glob("*.json")):
        for budget, misses, error in misses_on(path.with_suffix(".npz")):
            cells[*path.stem.split("_")[:2], budget].append((misses, error))

    print("| Data | Setting | Budget | Seeds | Error | shapiq's best | Ratio | Coverage |")
    print("| --- " * 8 + "|")
    ratios, everything = defaultdict(list), []
    for (data, setting, budget), runs in cells.items():
        # An estimator competes wherever it accepted the budget for every run.
        names = set.intersection(*(set(misses) for misses, _ in runs))
        rms = {
            name: np.sqrt(np.mean([np.mean(misses[name] ** 2) for misses, _ in runs]))
            for name in names
        }
        ours, best = rms.pop(OURS), min(rms, key=rms.get)
        covered = np.concatenate([np.abs(misses[OURS]) <= error for misses, error in runs])
        everything.extend(covered)
        for name, theirs in rms.items():
            ratios[name].append(ours / theirs)
        print(
            f"| {data} | {setting} | {budget}n | {len(runs)} | {ours:.5f} | {rms[best]:.5f} {best} "
            f"| {ours / rms[best]:.2f} | {covered.mean():.1%} |"
        )
    print(f"\nCoverage over all: {np.mean(everything):.1%}. The worst ratio to each estimator:")
    for name in sorted(ratios, key=lambda name: -max(ratios[name])):
        print(f"{max(ratios[name]):.2f} {name} ({len(ratios[name])} of {len(cells)} rows)")


if __name__ == "__main__":
    main()
