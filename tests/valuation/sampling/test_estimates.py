"""The estimator on games whose values are known."""

import hashlib
import math
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from intfedsv.server.reports.tables import read_table
from intfedsv.valuation import (
    RoundsFit,
    all_coalitions,
    estimate_interval_shapley,
    gain_coefficients,
    interval_shapley,
    least_budget,
    sample_coalitions,
    shapley,
)
from intfedsv.valuation.sampling import estimator

VECTORS = Path(__file__).parents[2] / "vectors"


def masks(members):
    return members @ (1 << np.arange(members.shape[1]))


def federation(n, seed, rounds=3):
    """Weights, and utilities that fall with the mixed model's distance from the best one."""
    rng = np.random.default_rng(seed)
    weights = rng.integers(50, 300, n).astype(float)
    models = rng.normal(size=(n, 8)) * rng.uniform(0.3, 0.8, (n, 1))
    models = models + 0.2 * rng.normal(size=(rounds, n, 8))

    def utility(members):
        mixing = members * weights / np.maximum(members @ weights, 1)[:, None]
        distance = np.linalg.norm(mixing @ models, axis=-1)
        return np.linspace(0.5, 0.9, rounds)[:, None] / (1 + 0.3 * distance**2)

    return weights, utility


def exact(table, discount=1.0):
    return interval_shapley(table.min(axis=0), table.max(axis=0), discount)


@pytest.mark.parametrize("n", [1, 2, 3, 6])
@pytest.mark.parametrize("discount", [0, 0.6, 1])
def test_a_budget_of_all_coalitions_is_exact(n, discount):
    table = np.random.default_rng(n).random((3, 2**n))
    for budget in (2**n, 10**30):
        found = estimate_interval_shapley(
            lambda members: table[:, masks(members)], np.ones(n), budget, discount
        )
        assert_allclose(found.lower, exact(table, discount).lower)
        assert_allclose(found.upper, exact(table, discount).upper)
        assert not found.error.any()


@pytest.mark.parametrize(("n", "budget"), [(4, 14), (5, 31), (9, 60), (12, 2500), (70, 300)])
def test_the_budget_holds_and_nothing_is_asked_twice(n, budget):
    members = sample_coalitions(np.arange(1, n + 1), budget, seed=1)
    sizes = members.sum(axis=1)
    assert len(np.unique(members, axis=0)) == len(members) == budget
    assert (sizes[0], sizes[-1], (sizes == 1).sum(), (sizes == n - 1).sum()) == (0, n, n, n)


@pytest.mark.parametrize(
    ("n", "budgets"), [(9, (29, 100, 511)), (12, (99, 700, 3000)), (70, (212, 900))]
)
def test_a_larger_budget_keeps_the_coalitions_of_a_smaller(n, budgets):
    samples = [{row.tobytes() for row in sample_coalitions(np.ones(n), k, 5)} for k in budgets]
    assert all(samples[i] < samples[i + 1] for i in range(len(budgets) - 1))


@pytest.mark.parametrize(("n", "digest"), [(10, "2463b97923695666"), (100, "80e49d4fd68c4330")])
def test_the_sample_never_changes_because_stored_runs_hold_only_its_utilities(n, digest):
    members = sample_coalitions(np.arange(n) % 3 + 1, 10 * n, seed=7)
    assert hashlib.sha256(members.tobytes()).hexdigest()[:16] == digest


@pytest.mark.parametrize("discount", [0.7, 1])
def test_both_endpoints_are_close_and_the_error_is_calibrated(discount):
    covered = []
    for seed in range(12):
        weights, utility = federation(10, seed)
        truth = exact(utility(all_coalitions(10)), discount)
        found = estimate_interval_shapley(utility, weights, 100, discount, seed)
        assert_allclose(found.lower, truth.lower, atol=0.4 * truth.midpoint.std())
        assert_allclose(found.upper, truth.upper, atol=0.4 * truth.midpoint.std())
        assert found.midpoint.sum() == pytest.approx(truth.midpoint.sum())
        assert found.error.mean() < 0.5 * truth.midpoint.std()
        covered.extend(np.abs(found.midpoint - truth.midpoint) <= found.error)
    assert np.mean(covered) >= 0.9


@pytest.mark.parametrize("name", ["dirichlet", "free-rider-and-poisoner", "label-noise", "sizes"])
def test_real_tables_are_covered(name):
    """Of these 180 midpoints, a true 95% bound misses 9 ± 3, and over 16 once in 100 tries.

    One that covers only 85% misses 27 ± 5, and so fails 99 times in 100.
    """
    table = read_table(VECTORS / f"{name}.csv").utilities
    truth, covered = exact(table).midpoint, []
    for seed in range(30):
        found = estimate_interval_shapley(lambda m: table[:, masks(m)], np.ones(6), 36, seed=seed)
        covered.extend(np.abs(found.midpoint - truth) <= found.error)
    assert covered.count(False) <= 16


def test_a_hundred_clients_take_little_memory_and_a_mean_comes_out_right():
    quality, asked = np.random.default_rng(0).random(100), []

    def utility(members):
        asked.extend(members)
        return [members @ quality / members.sum(axis=1)]

    tracemalloc.start()
    found = estimate_interval_shapley(utility, np.ones(100), 400)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    harmonic = sum(1 / size for size in range(1, 100))
    truth = quality.mean() / 100 + (quality - quality.mean()) * harmonic / 99
    assert_allclose(found.midpoint, truth, atol=1e-4)
    assert len(np.unique(asked, axis=0)) == len(asked) <= 400
    assert peak < 300 << 20


def unanimity(size):
    return lambda n: (lambda m: m[:, :size].all(axis=1), (np.arange(n) < size) / size)


def parity(n):
    return lambda m: m[:, :5].sum(axis=1) % 2, (np.arange(n) < 5) / 5


def voting(n):
    """The first has 6 votes and the others 1 each, so it decides from 6 of the n places."""
    votes = np.append(6, np.ones(n - 1))
    return lambda m: m @ votes > n / 2 + 3, np.append(6 / n, np.full(n - 1, (1 - 6 / n) / (n - 1)))


@pytest.mark.parametrize("game", [unanimity(3), unanimity(12), parity, voting])
def test_a_game_that_is_not_smooth_gets_an_error_that_covers(game):
    utility, truth = game(24)
    found = [estimate_interval_shapley(utility, np.ones(24), 200, seed=seed) for seed in range(2)]
    assert np.mean([np.abs(each.midpoint - truth) <= each.error for each in found]) >= 0.9


def test_a_random_table_gets_a_wide_error_that_covers():
    covered = []
    for seed in range(8):
        table = np.random.default_rng(seed).random((2, 1024))
        found = estimate_interval_shapley(lambda m, t=table: t[:, masks(m)], np.ones(10), 80)
        assert found.error.min() > 0.5 * exact(table).midpoint.std()
        covered.extend(np.abs(found.midpoint - exact(table).midpoint) <= found.error)
    assert np.mean(covered) >= 0.9


def test_coalitions_past_those_fitted_still_narrow_the_error(monkeypatch):
    monkeypatch.setattr(estimator, "MAX_FITTED", 100)
    weights, utility = federation(10, 0)
    truth = exact(utility(all_coalitions(10))).midpoint
    found = [estimate_interval_shapley(utility, weights, budget) for budget in (101, 500, 1020)]
    assert found[0].error.mean() > found[1].error.mean() > 5 * found[2].error.mean() > 0
    assert np.mean([np.abs(each.midpoint - truth) <= each.error for each in found]) >= 0.85


@pytest.mark.parametrize("discount", [0.8, 1])
def test_rounds_are_estimated_and_an_absent_client_gains_nothing(discount):
    weights, utility = federation(10, 3)
    present = np.ones((3, 10), dtype=bool)
    present[1, :2] = present[2, 3:] = False
    everyone = all_coalitions(10)
    table = np.array([utility(everyone & here)[t] for t, here in enumerate(present)])
    table[np.array([~(everyone & here).any(axis=1) for here in present])] = 0.4
    members = sample_coalitions(weights, 200)
    found = RoundsFit(members, table[:, masks(members)], present * weights).at(discount)

    assert not found.gains[~present].any()
    assert_allclose(found.gains.sum(axis=1), table[:, -1] - table[:, 0])
    assert_allclose(found.gains, shapley(table), atol=0.003)
    assert (np.abs(found.gains.sum(axis=0) - shapley(table).sum(axis=0)) <= found.gain_error).all()
    for round_, here in enumerate(present):
        gains = gain_coefficients(members, here * weights) @ table[round_, masks(members)]
        assert_allclose(gains, shapley(table[round_]), atol=0.003)
    table[:, 0] = 0
    assert_allclose(found.by_round, shapley(table, discount), atol=0.005)


@pytest.mark.parametrize("scale", [0, 1e-9, 1e9])
def test_the_unit_of_utility_makes_no_difference(scale):
    weights, utility = federation(8, 0)
    plain = estimate_interval_shapley(utility, weights, 60)
    scaled = estimate_interval_shapley(lambda m: scale * utility(m), weights * 1e6, 60)
    assert_allclose(scaled.upper, scale * plain.upper, rtol=1e-4)
    assert_allclose(scaled.error, scale * plain.error, rtol=1e-2)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"budget": least_budget(8) - 1}, "8 clients need a budget of 26"),
        ({"weights": [1, -1]}, "weights"),
        ({"weights": []}, "weights"),
        ({"weights": [1, math.nan]}, "weights"),
        ({"discount": 1.5}, "discount"),
        ({"seed": -1}, "seed"),
        ({"utility": lambda m: np.ones((len(m), 2))}, "valued rounds"),
        ({"utility": lambda m: np.full(len(m), math.inf)}, "finite"),
    ],
)
def test_bad_arguments_are_refused(change, cause):
    weights, utility = federation(8, 0)
    with pytest.raises(ValueError, match=cause):
        estimate_interval_shapley(**{"utility": utility, "weights": weights, "budget": 40} | change)
