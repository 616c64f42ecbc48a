"""How close each method comes to the true Shapley values: python benchmarks/fidelity.py

The true worth of a coalition is the accuracy that its members reach when they train on their own.
"""

import argparse
import logging
import sys
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr
from stored_runs import print_markdown, train_and_compare

from intfedsv.client.training import train
from intfedsv.common.config import load_config
from intfedsv.common.errors import IntFedSVError
from intfedsv.common.seeds import derive_seed
from intfedsv.common.settings import Config
from intfedsv.server.comparison.comparing import normalised
from intfedsv.server.evaluation import Evaluator, weighted_mean
from intfedsv.server.reports import load_report
from intfedsv.tasks.batches import State, best_device, size_of
from intfedsv.tasks.loading import load_task
from intfedsv.tasks.losses import cross_entropy
from intfedsv.tasks.state import load_state, split_state
from intfedsv.tasks.task import seed_everything
from intfedsv.valuation import all_coalitions, shapley

log = logging.getLogger("intfedsv.fidelity")

SETTINGS = ("sizes", "label-noise", "dirichlet")
SEEDS = (0, 1, 2)
SCHEDULE = (
    *("federation.rounds=5", "training.epochs=2", "training.batch_size=32"),
    *("training.learning_rate=0.05", "training.keep_best_epoch=false"),
)
TRUTH = "Retraining"
# A seed would also deal the data anew. Held fixed, a client is the same client under each.
TASK_FILE = """\
from intfedsv.common.config import load_config
from intfedsv.tasks.loading import load_task

_task = load_task(load_config(None, ["task=mnist-5k", "data.setting={setting}"]))
model, train_data, validation_data = _task.model, _task.train_data, _task.validation_data
"""


class Retraining:
    """FedAvg among any of the clients, with the seeds that they have in the whole federation."""

    def __init__(self, config: Config) -> None:
        task = load_task(config)
        self._config = config
        self._model = task.seeded_model(config.seed).to(best_device())
        self._data = {name: task.train_data(name) for name in config.federation.names}
        self._evaluator = Evaluator(self._model, task.validation_data(), "accuracy")
        self._initial = self._state()
        self._first = {name: self._update(self._initial, name, 1) for name in self._data}

    def accuracy(self, members: list[str]) -> float:
        state, weights = self._initial, [size_of(self._data[name]) for name in members]
        for number in range(1, self._config.federation.rounds + 1 if members else 0):
            updates = [
                self._first[name] if number == 1 else self._update(state, name, number)
                for name in members
            ]
            state = weighted_mean(state, updates, weights)
        return self._evaluator.score(state).score

    def _update(self, start: State, name: str, number: int) -> State:
        load_state(self._model, start)
        seed_everything(derive_seed(self._config.seed, "train", name, number))
        train(self._model, self._data[name], self._config.training, cross_entropy, best_device())
        return self._state()

    def _state(self) -> State:
        return {name: tensor.clone() for name, tensor in split_state(self._model)[0].items()}


def true_utilities(config: Config, kept: Path) -> np.ndarray:
    if not kept.exists():
        log.info("Retraining every coalition for %s", kept.parent)
        retraining, names = Retraining(config), np.array(config.federation.names)
        members = all_coalitions(len(names))
        np.savetxt(kept, [retraining.accuracy(names[row].tolist()) for row in members])
    return np.loadtxt(kept)


def values_by_method(
    setting: str, seed: int, out: Path, overrides: list[str]
) -> dict[str, np.ndarray]:
    folder = out / f"{setting}-{seed}"
    folder.mkdir(parents=True, exist_ok=True)
    (task := folder / "task.py").write_text(TASK_FILE.format(setting=setting))
    config = load_config(None, [f"task={task}", f"seed={seed}", *SCHEDULE, *overrides])
    comparison = train_and_compare(config, folder)
    truth = true_utilities(config, folder / "retrained.txt")
    if abs(truth[-1] - comparison.final_score) > 0.002:
        raise IntFedSVError(
            f"retraining everyone gives {truth[-1]}, but the federation {comparison.final_score}: "
            f"delete {folder}"
        )
    log.info("%s, seed %d: accuracy %.3f", setting, seed, truth[-1])
    clients = load_report(folder).clients
    values = {TRUTH: shapley(truth)} | {m.name: np.array(m.values) for m in comparison.methods}
    values["Gain"] = np.array([client.gain for client in clients])
    values["Share"] = np.array([client.share for client in clients])
    values["Equal split"] = np.ones(len(clients))
    nothing = np.full(len(clients), np.nan)
    return {
        name: nothing if (scaled := normalised(found)) is None else scaled
        for name, found in values.items()
    }


def print_setting(setting: str, by_seed: list[dict[str, np.ndarray]]) -> None:
    rows, truth = [], np.array([values[TRUTH] for values in by_seed])
    for name in by_seed[0]:
        found = np.array([values[name] for values in by_seed])  # (seeds, clients)
        distance = correlation = "–"
        if name != TRUTH:
            distance = mean_and_deviation(np.linalg.norm(found - truth, axis=1), 3)
        if name != TRUTH and np.ptp(found, axis=1).all():
            pairs = zip(found, truth, strict=True)
            correlation = mean_and_deviation([spearmanr(*pair).statistic for pair in pairs], 2)
        spread = f"{found.std(axis=0, ddof=1).mean():.4f}"
        means = ", ".join(f"{value:z.2f}" for value in found.mean(axis=0))
        rows.append([name, distance, correlation, spread, means])
    header = ["Method", "Distance", "Rank correlation", "Spread", "Mean values"]
    print_markdown(f"### `{setting}`", header, rows)


def mean_and_deviation(values: np.ndarray | list[float], digits: int) -> str:
    return f"{np.mean(values):z.{digits}f} ± {np.std(values, ddof=1):.{digits}f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/fidelity"), help="kept and reused")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    for setting in SETTINGS:
        by_seed = [values_by_method(setting, seed, arguments.out, arguments.set) for seed in SEEDS]
        print_setting(setting, by_seed)


if __name__ == "__main__":
    try:
        main()
    except IntFedSVError as error:
        sys.exit(f"Error: {error}")
