"""The estimator's quick arithmetic, against the definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from intfedsv.valuation import all_coalitions, shapley
from intfedsv.valuation.sampling.kernel import PARTS, Points, parts
from intfedsv.valuation.sampling.quadrature import COARSE, quadrature
from intfedsv.valuation.sampling.strata import stratified_sample


@pytest.mark.parametrize("n", [2, 7, 60])
def test_the_additive_part_is_the_product_of_the_members(n):
    rng = np.random.default_rng(n)
    members = np.vstack([stratified_sample(n, 4 * n, 0), np.ones(n, dtype=bool)])
    points = Points.of(members, rng.uniform(1, 9, n), rng.uniform(0.2, 5, n))
    found = parts(points[1:], points)[PARTS.index("additive")]
    assert_allclose(found, points.members[1:] @ points.members.T, atol=1e-12)


@pytest.mark.parametrize("discount", [0, 0.8, 1])
def test_a_quadrature_is_exact_for_sums_and_means_of_effects(discount):
    n = 14
    summed, averaged = np.random.default_rng(0).normal(size=(2, n))

    def game(members):
        return members @ summed + members @ averaged / np.maximum(members.sum(axis=1), 1)

    rule, whole = quadrature(n, COARSE), game(all_coalitions(n))
    weights, utilities = rule.weights(discount), game(rule.members)
    assert not rule.is_complete
    assert_allclose(whole[-1] / n + weights @ utilities, shapley(whole, discount), atol=1e-10)
    assert_allclose(rule.variance(weights, utilities[:, None]), 0, atol=1e-20)
