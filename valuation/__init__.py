"""The mathematics of valuing clients. It sees only games, never a model or a framework."""

from .coalitions import MAX_EXACT_CLIENTS, all_coalitions
from .rounds import ValuedRounds, passes_threshold, valued_rounds
from .stp import semi_tensor_product, shapley_matrices, structure_matrix, swap_matrix
from .values import IntervalValue, interval_shapley, shapley, shapley_coefficients

__all__ = [
    "MAX_EXACT_CLIENTS",
    "IntervalValue",
    "ValuedRounds",
    "all_coalitions",
    "interval_shapley",
    "passes_threshold",
    "semi_tensor_product",
    "shapley",
    "shapley_coefficients",
    "shapley_matrices",
    "structure_matrix",
    "swap_matrix",
    "valued_rounds",
]
