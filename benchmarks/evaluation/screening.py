"""How far screened mode is from exact mode over whole runs, and whether its bound holds.

    python benchmarks/evaluation/screening.py --data DIR

A trial is one round's table under one seed. It holds if every score is within the stated bound.
"""

import numpy as np
from workloads import Trained, parser, trained

from intfedsv.server.evaluation import Evaluator
from intfedsv.valuation import interval_shapley

RUNS = ["lenet-iid", "lenet-sizes", "lenet", "lenet-dirichlet", "lenet-poisoner"]


def endpoints(tables: np.ndarray) -> np.ndarray:
    lower, upper = tables.min(axis=0), tables.max(axis=0)
    lower[0] = upper[0] = 0
    values = interval_shapley(lower, upper)
    return np.array([values.lower, values.upper])


def measure(run: Trained, seeds: int) -> list[str]:
    evaluator = Evaluator(run.model, run.data, "accuracy")
    clients = len(run.rounds[0].states)
    members = (np.arange(2**clients)[:, None] >> np.arange(clients) & 1).astype(bool)
    exact = np.array([evaluator.evaluate(*round_, members).scores for round_ in run.rounds])
    trials = [
        [evaluator.evaluate(*round_, members, mode="screened", seed=seed) for round_ in run.rounds]
        for seed in range(seeds)
    ]
    scores = np.array([[trial.scores for trial in rounds] for rounds in trials])
    bounds = np.array([[trial.error_bound for trial in rounds] for rounds in trials])
    errors = np.abs(scores - exact).max(axis=2)
    moved = max(np.abs(endpoints(tables) - endpoints(exact)).max() for tables in scores)
    held = f"{(errors <= bounds).sum()} of {errors.size}"
    return [str(len(exact)), f"{errors.max():.4f}", f"{moved:.5f}", f"{bounds.max():.3f}", held]


def main() -> None:
    arguments = parser(__doc__, RUNS)
    arguments.add_argument("--seeds", type=int, default=2)
    options = arguments.parse_args()
    print("| Run | Valued rounds | Worst score error | Worst endpoint error | Bound | Held |")
    print("| --- " * 6 + "|")
    for name in options.names:
        row = measure(trained(name, options.data, options.cache), options.seeds)
        print(f"| {' | '.join([name, *row])} |", flush=True)


if __name__ == "__main__":
    main()
