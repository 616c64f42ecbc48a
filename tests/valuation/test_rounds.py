import numpy as np
import pytest

from intfedsv.valuation import ValuedRounds, passes_threshold, valued_rounds


@pytest.mark.parametrize("sign", [1, -1])
def test_a_change_within_rounding_of_the_threshold_does_not_pass(sign):
    assert 0.905 - 0.9 > 0.005
    assert passes_threshold(sign * (0.905 - 0.9), 0.005) is False
    assert passes_threshold(sign * (0.005 + 0.9e-9), 0.005) is False
    assert passes_threshold(sign * np.float64(0.005 + 1.1e-9), 0.005) is True
    assert passes_threshold(sign * 1e-12, 0) is False


def test_rises_and_falls_are_valued():
    assert valued_rounds([0.3, 0.001, -0.02, 0.005], 0.005) == ValuedRounds([0, 2], False)


def test_the_round_that_moved_most_stands_in_when_none_passes():
    assert valued_rounds([0.001, -0.004, 0.002], 0.005) == ValuedRounds([1], True)


def test_rounding_does_not_choose_between_rounds_that_moved_equally():
    assert valued_rounds([0.001, 0.005, 0.905 - 0.9], 0.01) == ValuedRounds([1], True)
    assert valued_rounds([0, 0], 0) == ValuedRounds([0], True)


def test_no_rounds_give_no_valued_rounds():
    assert valued_rounds([], 0.005) == ValuedRounds([], False)


@pytest.mark.parametrize(
    ("changes", "threshold", "cause"),
    [
        ([0.1], -0.1, "threshold"),
        ([0.1], np.nan, "threshold"),
        ([0.1, np.nan], 0.005, "finite"),
        ([[0.1]], 0.005, "flat"),
    ],
)
def test_bad_arguments_are_refused(changes, threshold, cause):
    with pytest.raises(ValueError, match=cause):
        valued_rounds(changes, threshold)
