"""Runs shapiq's estimators of the Shapley value on each table's midpoint game.

It needs shapiq, lightgbm and xgboost:

python benchmarks/sampling/baselines.py TABLES
"""

import argparse
import json
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import shapiq
from shapiq import approximator

BUDGETS = (6, 10, 20)  # times the number of clients
SEEDS = 20  # for each data set and setting, spread evenly over its tables

ESTIMATORS = {
    "OddSHAP": partial(approximator.OddSHAP, tree_params={"n_jobs": 1}),
    "RegressionMSR": partial(approximator.RegressionMSR, index="SV"),
    "RegressionMSR, linear": partial(approximator.RegressionMSR, index="SV", proxy_model="linear"),
    "LeverageSHAP": approximator.LeverageSHAP,
    "PolySHAP": partial(approximator.PolySHAP, max_order=2),
    "kADDSHAP": approximator.kADDSHAP,
    "KernelSHAP": approximator.KernelSHAP,
    "KernelSHAP, paired": partial(approximator.KernelSHAP, pairing_trick=True),
    "UnbiasedKernelSHAP": approximator.UnbiasedKernelSHAP,
    "SVARM": approximator.SVARM,
    "Permutations": approximator.PermutationSamplingSV,
    "Stratified": approximator.StratifiedSamplingSV,
    "Owen": approximator.OwenSamplingSV,
}


def estimate(name: str, game: np.ndarray, n: int, budget: int, seed: int) -> list[float] | None:
    """None where the estimator refuses the budget."""

    def utility(members: np.ndarray) -> np.ndarray:
        return game[np.atleast_2d(members).astype(int) @ (1 << np.arange(n))]

    try:
        values = ESTIMATORS[name](n=n, random_state=seed).approximate(budget=budget, game=utility)
    except ValueError:
        return None
    return [float(values[(client,)]) for client in range(n)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, help="the folder that tables.py filled")
    folder = parser.parse_args().tables
    warnings.simplefilter("ignore")
    for path in sorted(folder.glob("*.npz")):
        if path.with_suffix(".json").exists():
            continue
        cell, _, index = path.stem.rpartition("_")
        seeds = range(int(index), SEEDS, len(list(folder.glob(f"{cell}_*.npz"))))
        table = np.load(path)
        utilities, n = table["utilities"], len(table["weights"])
        game = (utilities.min(axis=0) + utilities.max(axis=0)) / 2
        game[0] = 0
        runs = [
            {
                "budget": budget,
                "seed": seed,
                "values": {name: estimate(name, game, n, budget * n, seed) for name in ESTIMATORS},
            }
            for budget in BUDGETS
            for seed in seeds
        ]
        results = {"shapiq": shapiq.__version__, "runs": runs}
        path.with_suffix(".json").write_text(json.dumps(results))
        print(path.stem, flush=True)


if __name__ == "__main__":
    main()
