"""Time `interval_shapley`, against shapiq's exact computation: python benchmarks/interval.py"""

import sys
import timeit
from collections.abc import Callable

import numpy as np
from shapiq import ExactComputer

from intfedsv.valuation import interval_shapley

COMPARED_CLIENTS, LEAST_RATIO = 12, 100
MOST_CLIENTS, MOST_SECONDS = 20, 0.2


def best_seconds(work: Callable[[], object], repeat: int = 5) -> float:
    return min(timeit.repeat(work, number=1, repeat=repeat))


def interval_game(n: int) -> np.ndarray:
    game = np.sort(np.random.default_rng(0).random((2, 2**n)), axis=0)
    game[:, 0] = 0
    return game


def shapiq_values(utilities: np.ndarray, n: int) -> list[float]:
    bits = 2 ** np.arange(n)
    values = ExactComputer(n_players=n, game=lambda members: utilities[members @ bits])("SV")
    return [values[(client,)] for client in range(n)]


def main() -> int:
    # shapiq has no interval games, so it values only the game of midpoints: half the work.
    game = interval_game(COMPARED_CLIENTS)
    midpoints = game.mean(axis=0)
    expected = shapiq_values(midpoints, COMPARED_CLIENTS)
    difference = np.abs(interval_shapley(*game).midpoint - expected).max()
    theirs = best_seconds(lambda: shapiq_values(midpoints, COMPARED_CLIENTS))
    ours = best_seconds(lambda: interval_shapley(*game))
    print(
        f"{COMPARED_CLIENTS} clients: {ours * 1e3:.2f} ms, shapiq {theirs * 1e3:.0f} ms, "
        f"{theirs / ours:.0f} times faster (target {LEAST_RATIO}); "
        f"midpoints differ by {difference:.0e}"
    )

    largest_game = interval_game(MOST_CLIENTS)
    largest = best_seconds(lambda: interval_shapley(*largest_game))
    print(f"{MOST_CLIENTS} clients: {largest:.3f} s (target {MOST_SECONDS} s)")
    return int(difference > 1e-12 or theirs / ours < LEAST_RATIO or largest > MOST_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
