import dataclasses
import math
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from intfedsv.valuation import (
    MAX_EXACT_CLIENTS,
    all_coalitions,
    interval_shapley,
    shapley,
    shapley_coefficients,
)

every_size = pytest.mark.parametrize("n", range(1, 9))
every_discount = pytest.mark.parametrize("discount", [0, 0.2, 0.6, 1])


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=0, atol=1e-12)


def by_definition(joined, left, discount):
    """Σ p(|S|) · [joined(S ∪ {i}) − λ · left(S)], term by term."""
    n = len(joined).bit_length() - 1
    values = [0.0] * n
    for client in range(n):
        for coalition in range(2**n):
            if not coalition >> client & 1:
                size = coalition.bit_count()
                rest = n - size - 1
                p = math.factorial(size) * math.factorial(rest) / math.factorial(n) * discount**rest
                values[client] += p * (joined[coalition | 1 << client] - discount * left[coalition])
    return values


def federations(n):
    """Seeded utilities (rounds, 2^n) of either sign, with the empty coalition at 0."""
    for seed in range(6):
        rounds = np.random.default_rng([n, seed]).uniform(-1, 1, (1 + seed, 2**n))
        rounds[:, 0] = 0
        yield rounds


def value_of(rounds, discount):
    return interval_shapley(rounds.min(axis=0), rounds.max(axis=0), discount)


@pytest.mark.parametrize(
    ("discount", "lower", "upper"), [(1, [2, 2.5], [4.5, 5]), (0.5, [2.5, 2.75], [4.25, 4.5])]
)
def test_worked_example(discount, lower, upper):
    value = interval_shapley([0, 1, 2, 6], [0, 3, 3, 8], discount)
    assert_close(value.lower, lower)
    assert_close(value.upper, upper)


@every_size
@every_discount
def test_intervals_follow_the_definition(n, discount):
    for rounds in federations(n):
        least, greatest = rounds.min(axis=0), rounds.max(axis=0)
        value = interval_shapley(least, greatest, discount)
        assert_close(value.lower, by_definition(least, greatest, discount))
        assert_close(value.upper, by_definition(greatest, least, discount))


@every_size
@every_discount
def test_point_games_follow_the_definition_and_keep_entry_zero(n, discount):
    games = np.random.default_rng(n).normal(size=(2, 3, 2**n))
    expected = [[by_definition(game, game, discount) for game in row] for row in games]
    assert_close(shapley(games, discount), expected)
    assert shapley(games[0, 0], discount).shape == (n,)
    assert shapley(games[:0], discount).shape == (0, 3, n)


@every_size
@every_discount
def test_midpoints_sum_to_the_full_coalitions_midpoint(n, discount):
    for rounds in federations(n):
        full = rounds[:, -1]
        assert_close(value_of(rounds, discount).midpoint.sum(), (full.min() + full.max()) / 2)


def test_endpoints_do_not_sum_to_the_full_coalitions_endpoints():
    value = interval_shapley([0, 1, 2, 6], [0, 3, 3, 8])
    assert value.lower.sum() < 6 < 8 < value.upper.sum()


@every_size
def test_discount_zero_splits_equally(n):
    for rounds in federations(n):
        value = value_of(rounds, 0)
        assert_close(value.lower, np.full(n, rounds[:, -1].min() / n))
        assert_close(value.upper, np.full(n, rounds[:, -1].max() / n))


@every_size
def test_zero_width_gives_shapiqs_classical_value(n):
    from shapiq import ExactComputer

    game = next(federations(n))[0]
    exact = ExactComputer(n_players=n, game=lambda members: game[members @ 2 ** np.arange(n)])("SV")
    expected = [exact[(client,)] for client in range(n)]
    value = interval_shapley(game, game)
    for actual in (value.lower, value.upper, shapley(game), shapley(game + 0.3)):
        assert_close(actual, expected)


@pytest.mark.parametrize("n", range(2, 9))
@every_discount
def test_symmetric_clients_get_equal_values(n, discount):
    for seed, rounds in enumerate(federations(n)):
        pair = np.random.default_rng(seed).choice(n, 2, replace=False)
        swapped = all_coalitions(n)
        swapped[:, pair] = swapped[:, pair[::-1]]
        value = value_of(rounds + rounds[:, swapped @ 2 ** np.arange(n)], discount)
        assert_close(*value.lower[pair])
        assert_close(*value.upper[pair])


@every_size
def test_width_grows_with_the_discount(n):
    for rounds in federations(n):
        values = [value_of(rounds, discount) for discount in np.linspace(0, 1, 6)]
        widths = np.array([value.upper - value.lower for value in values])
        assert (widths >= 0).all()
        if n > 1 and len(rounds) > 1:
            assert (np.diff(widths, axis=0) > 0).all()
        else:
            assert_close(np.diff(widths, axis=0), 0)


@every_size
@every_discount
def test_each_rounds_value_lies_inside_the_interval(n, discount):
    for rounds in federations(n):
        value, by_round = value_of(rounds, discount), shapley(rounds, discount)
        assert (value.lower - 1e-12 <= by_round).all()
        assert (by_round <= value.upper + 1e-12).all()


def test_an_additive_game_of_the_greatest_size_gives_each_client_its_own_part():
    parts = np.random.default_rng(0).uniform(size=MAX_EXACT_CLIENTS)
    game = np.zeros(1)
    for part in parts:
        game = np.concatenate([game, game + part])
    assert_close(interval_shapley(game, game).midpoint, parts)


@every_size
def test_coefficients_give_the_classical_value(n):
    game = np.random.default_rng(n).normal(size=2**n)
    assert_close(shapley_coefficients(n) @ game, shapley(game))


@every_size
def test_coalitions_are_listed_by_bit_mask(n):
    assert all_coalitions(n).dtype == bool
    assert_array_equal(all_coalitions(n) @ 2 ** np.arange(n), np.arange(2**n))


@pytest.mark.parametrize("listing", [all_coalitions, shapley_coefficients])
@pytest.mark.parametrize("n", [-1, 0, MAX_EXACT_CLIENTS + 1, 100])
def test_too_many_coalitions_are_refused_before_allocation(listing, n):
    with pytest.raises(ValueError, match="1 to 20 clients"):
        listing(n)


@pytest.mark.parametrize("empty", [0.7, np.nan, np.inf])
def test_entry_zero_is_ignored_and_arguments_are_unchanged(empty):
    lower, upper = np.array([empty, 1, 2, 6]), np.array([-empty, 3, 3, 8])
    value = interval_shapley(lower, upper)
    assert_close(value.midpoint, [3.25, 3.75])
    assert_array_equal([lower, upper], [[empty, 1, 2, 6], [-empty, 3, 3, 8]])
    with pytest.raises(dataclasses.FrozenInstanceError):
        value.lower = upper


@pytest.mark.parametrize(
    ("lower", "upper", "discount", "cause"),
    [
        ([], [], 1, "power of two"),
        ([0], [0], 1, "power of two"),
        ([0, 1, 2], [0, 1, 2], 1, "power of two"),
        ([0, 1], [0, 1, 2, 3], 1, "equally long"),
        ([[0, 1]], [[0, 1]], 1, "flat"),
        ([0, np.nan], [0, 1], 1, "coalition 1 has nan"),
        ([0, 1], [0, np.inf], 1, "coalition 1 has inf"),
        ([0, 1, 3, 4], [0, 1, 2, 4], 1, "exceeds upper for coalition 2"),
        ([0, 1], [0, 1], -0.1, "discount"),
        ([0, 1], [0, 1], 1.1, "discount"),
        ([0, 1], [0, 1], np.nan, "discount"),
    ],
)
def test_bad_interval_games_are_refused(lower, upper, discount, cause):
    with pytest.raises(ValueError, match=cause):
        interval_shapley(lower, upper, discount)


@pytest.mark.parametrize(
    ("utilities", "discount", "cause"),
    [
        (1, 1, "power of two"),
        ([[0, 1, 2]], 1, "power of two"),
        ([[0, 1], [np.nan, 1]], 1, "coalition 0 has nan"),
        ([0, 1], 2, "discount"),
    ],
)
def test_bad_point_games_are_refused(utilities, discount, cause):
    with pytest.raises(ValueError, match=cause):
        shapley(utilities, discount)


def test_importing_loads_nothing_slow():
    script = "import sys, intfedsv.valuation; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"scipy", "torch", "flwr", "pandas"} & set(loaded)
