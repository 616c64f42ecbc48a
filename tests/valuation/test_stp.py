import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from intfedsv.valuation import (
    all_coalitions,
    interval_shapley,
    semi_tensor_product,
    shapley_matrices,
    structure_matrix,
    swap_matrix,
)
from intfedsv.valuation.stp import shapley_products

MEMBER, OUTSIDER = [1, 0], [0, 1]
every_seed = pytest.mark.parametrize("seed", range(10))


def whole_matrices(seed, count):
    """Small whole numbers, so that identities hold exactly."""
    rng = np.random.default_rng(seed)
    return [rng.integers(-5, 6, rng.integers(1, 5, 2)) for _ in range(count)]


def test_a_row_times_a_shorter_column_mixes_its_blocks():
    assert_array_equal(semi_tensor_product([[1, 2, 3, 4]], [10, 1]), [[13, 24]])


@every_seed
def test_product_extends_the_ordinary_and_the_kronecker_product(seed):
    a, b = whole_matrices(seed, 2)
    assert_array_equal(semi_tensor_product(a, a.T), a @ a.T)
    assert_array_equal(semi_tensor_product(a[0], b[0])[:, 0], np.kron(a[0], b[0]))


@every_seed
def test_product_is_associative_and_transposes_in_reverse(seed):
    a, b, c = whole_matrices(seed, 3)
    assert_array_equal(
        semi_tensor_product(a, b, c), semi_tensor_product(a, semi_tensor_product(b, c))
    )
    assert_array_equal(semi_tensor_product(a, b).T, semi_tensor_product(b.T, a.T))


@every_seed
def test_a_column_passes_a_matrix(seed):
    a, (x, *_) = whole_matrices(seed, 2)
    passed = semi_tensor_product(np.kron(np.eye(len(x)), a), x)
    assert_array_equal(semi_tensor_product(x, a), passed)


@every_seed
def test_swap_matrix_exchanges_two_columns(seed):
    x, y = (matrix[0] for matrix in whole_matrices(seed, 2))
    swap = swap_matrix(len(x), len(y))
    assert_array_equal(semi_tensor_product(swap, x, y), semi_tensor_product(y, x))
    assert_array_equal(swap.T, swap_matrix(len(y), len(x)))


@pytest.mark.parametrize("n", range(1, 7))
def test_structure_matrix_gives_every_utility(n):
    utilities = np.random.default_rng(n).normal(size=2**n)
    structure = structure_matrix(utilities)
    for members, utility in zip(all_coalitions(n), utilities, strict=True):
        factors = [MEMBER if member else OUTSIDER for member in members]
        assert semi_tensor_product(structure, *factors).tolist() == [[utility]]


@pytest.mark.parametrize("n", range(1, 7))
@pytest.mark.parametrize("discount", [0, 0.4, 1])
def test_matrices_hold_the_weights_of_the_definition(n, discount):
    def p(size):
        rest = n - size - 1
        return math.factorial(size) * math.factorial(rest) / math.factorial(n) * discount**rest

    k, f = shapley_matrices(n, discount)
    assert k.shape == f.shape == (2**n, n)
    for row in range(2**n):
        members = [digit == "0" for digit in f"{row:0{n}b}"]
        assert_allclose(k[row], [p(sum(members) - 1) if member else 0 for member in members])
        assert_allclose(f[row], [0 if member else p(sum(members)) for member in members])


@pytest.mark.parametrize("n", range(1, 11))
@pytest.mark.parametrize("discount", [0, 0.4, 1])
def test_fold_equals_the_explicit_products(n, discount):
    game = np.sort(np.random.default_rng(n).normal(size=(2, 2**n)), axis=0)
    k, f = shapley_matrices(n, discount)
    structure = structure_matrix(game)
    assert_allclose(
        shapley_products(structure, discount), [structure @ k, structure @ f], rtol=0, atol=1e-13
    )

    game[:, 0] = 0
    least, greatest = structure_matrix(game)
    value = interval_shapley(*game, discount)
    assert_allclose(value.lower, least @ k - discount * greatest @ f, rtol=0, atol=1e-13)
    assert_allclose(value.upper, greatest @ k - discount * least @ f, rtol=0, atol=1e-13)


@pytest.mark.parametrize(
    ("function", "arguments", "cause"),
    [
        (semi_tensor_product, ([1], []), "vector or a matrix"),
        (semi_tensor_product, ([[[1]]], [1]), "vector or a matrix"),
        (swap_matrix, (0, 2), "positive"),
        (structure_matrix, ([0, 1, 2],), "power of two"),
        (shapley_matrices, (0,), "at least one client"),
        (shapley_matrices, (2, 1.5), "discount"),
    ],
)
def test_bad_arguments_are_refused(function, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        function(*arguments)
