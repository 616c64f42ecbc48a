"""How far screened mode is from exact mode, and whether its bounds hold.

    python benchmarks/evaluation/screening.py --data DIR

A trial is one round's table under one seed. It holds if every score is within the stated bound.
The error added to the clients' Shapley values is set beside the standard error that they have from
the validation set's size, which is taken from the spread over ten parts of that set.
"""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import Subset, TensorDataset
from workloads import Trained, TrainedRound, parser, trained

from intfedsv.server.evaluation import Evaluator, weighted_mean
from intfedsv.valuation import shapley_coefficients
from intfedsv.valuation.coalitions import all_coalitions

RUNS = ["lenet", "narrow-cnn", "lenet-5k-10", "resnet", "minilm", "unet"]
ROUNDS, PARTS = 3, 10


def _size(values: np.ndarray | list) -> float:
    return float(np.sqrt(np.square(values).mean()))


class Replay(nn.Module):
    """Looks up a coalition's exact outputs. Its one weight shows which clients were mixed."""

    def __init__(self, outputs: Tensor, clients: int) -> None:
        super().__init__()
        self.fractions, self._outputs = nn.Parameter(torch.zeros(clients)), lambda: outputs

    def forward(self, examples: Tensor) -> Tensor:
        mask = sum(1 << at for at, part in enumerate(self.fractions.tolist()) if part > 0)
        return self._outputs()[mask, examples]


def replayed(run: Trained, round_: TrainedRound, file: Path) -> Trained:
    """The same round, with each coalition run once for all seeds and metrics. Not for masks."""
    (start, states, weights), size = round_, len(run.data)
    if not file.exists():
        evaluator = Evaluator(run.model, run.data, run.metrics[0])
        means = (weighted_mean(start, states, row * weights) for row in all_coalitions(len(states)))
        torch.save(torch.stack([evaluator.sample_outputs(m, [], size)[0][0] for m in means]), file)
    model, labels = Replay(torch.load(file), len(states)), [run.data[at][1] for at in range(size)]
    singles = [{"fractions": row} for row in torch.eye(len(states))]
    data = TensorDataset(torch.arange(size), torch.tensor(labels))
    return Trained(model, data, [TrainedRound(model.state_dict(), singles, weights)])


def measure(runs: list[Trained], metric: str, seeds: int) -> list[str]:
    ratios, worst, bounds, covered = [], [], [], []
    for run in runs:
        evaluator, (round_,) = Evaluator(run.model, run.data, metric, "cpu"), run.rounds
        members, values = (
            all_coalitions(len(round_.states)),
            shapley_coefficients(len(round_.states)),
        )
        exact = evaluator.evaluate(*round_, members, contrast=values)
        by_part = exact.contrasted
        if by_part is None:
            parts = np.array_split(np.random.default_rng(0).permutation(evaluator.size), PARTS)
            evaluators = (Evaluator(run.model, Subset(run.data, part), metric) for part in parts)
            by_part = values @ np.array([e.evaluate(*round_, members).scores for e in evaluators]).T
        own = _size(by_part.std(axis=1, ddof=1)) / np.sqrt(by_part.shape[1])
        for seed in range(seeds):
            trial = evaluator.evaluate(
                *round_, members, mode="screened", seed=seed, contrast=values
            )
            errors = trial.scores - exact.scores
            ratios.append(_size(values @ errors) / own)
            worst.append(np.abs(errors).max())
            bounds.append(trial.error_bound)
            covered.append(np.abs(values @ errors) <= trial.contrast_bounds)
    held = f"{np.less_equal(worst, bounds).sum()} of {len(worst)}"
    looseness = f"{np.mean(bounds) / np.mean(worst):.1f}"
    return [f"{_size(ratios):.2f}", f"{max(worst):.2g}", looseness, held, f"{np.mean(covered):.0%}"]


def main() -> None:
    arguments = parser(__doc__, RUNS)
    arguments.add_argument("--seeds", type=int, default=4)
    arguments.add_argument("--metrics", nargs="+", help="in place of each model's own")
    options = arguments.parse_args()
    print(
        "| Work | Metric | Added error | Worst score error | Bound over error | Held "
        "| Values within their bounds |\n" + "| --- " * 7 + "|"
    )
    for name in options.names:
        run = trained(name, options.data, options.cache)
        runs = [run]
        if "accuracy" in run.metrics:
            files = (options.cache / f"{name}-outputs-{at}.pt" for at in range(ROUNDS))
            runs = [replayed(run, *pair) for pair in zip(run.rounds, files, strict=False)]
        for metric in options.metrics or run.metrics:
            print(
                f"| {' | '.join([name, metric, *measure(runs, metric, options.seeds)])} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
