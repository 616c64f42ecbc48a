"""Estimates the values of games from their utilities on a sample of coalitions."""

import numpy as np

from ..stp import Floats
from .gaussian_process import GaussianProcess, inverted
from .kernel import Points, blocks
from .quadrature import COARSE, FINE, Strata, quadrature
from .spread import rough_variance
from .strata import Members

MAX_FITTED = 2048  # the process takes cubic time; the coalitions past these correct it
Z_95 = 1.96
_BELIEF = 0.85


class Estimator:
    """Sums the evaluated coalitions as they are, and all others as the process predicts them.

    `members` are distinct, with no empty coalition and the full one last. The process is fitted to
    the last of them, and any others must be a random sample. `games` has a column for each game,
    whose empty coalition is worth 0. Results have a row for each client and the same columns.
    """

    def __init__(
        self,
        members: Members,
        games: Floats,
        weights: Floats,
        process: GaussianProcess,
        nodes: int = FINE,
    ) -> None:
        self._weights, self._process, self._n = weights, process, len(weights)
        self._rule = quadrature(self._n, nodes)
        self._full = games[-1]
        self._fitted = Strata(members[-MAX_FITTED:-1])
        self._known = self._place(members[-MAX_FITTED:])
        self._among = process.covariance(self._known, self._known)
        self._inverse = inverted(self._among + np.diag(process.noise(self._known)))[0]
        self._level = games[-MAX_FITTED:].mean(axis=0)
        deviations = games[-MAX_FITTED:] - self._level
        self._spread = np.square(deviations).mean(axis=0)
        self._alpha = self._inverse @ deviations
        self._scale = (deviations * self._alpha).mean(axis=0)  # each game's variance
        self._residuals = (deviations - self._among @ self._alpha)[:-1]
        self._rest = Strata(members[:-MAX_FITTED], beside=self._fitted)
        self._rest_residuals = games[:-MAX_FITTED] - self._predict(self._rest.members)
        self._predicted = self._predict(self._rule.members)
        self._variances: dict[float, Floats] = {}

    def values(self, discount: float) -> Floats:
        values = (
            self._full / self._n
            + self._rule.weights(discount) @ self._predicted
            + self._fitted.own_weights(discount) @ self._residuals
            + self._rest.own_weights(discount) @ self._rest_residuals
        )
        if not len(self._rest.members):
            return values
        beyond = self._rest.sample_weights(discount) - self._rest.own_weights(discount)
        return values + self._trust_in_rest(discount) * (beyond @ self._rest_residuals)

    def half_widths(self, discount: float) -> Floats:
        """Of the clients' intervals, where a game holds those of the coalitions' intervals."""
        rule = self._rule
        total = rule.half_width_weights(rule.weights(discount), 1 / rule.counts, discount)
        widths = self._full / self._n + total @ self._predicted
        for seen, residuals in (self._fitted, self._residuals), (self._rest, self._rest_residuals):
            own = seen.half_width_weights(seen.own_weights(discount), seen.share, discount)
            widths += own @ residuals
        return np.maximum(widths, 0)

    def errors(self, discount: float) -> Floats:
        """The half-width of a 95% bound on each of `values`."""
        unknown = self._variance(discount)
        if len(self._rest.members):
            trust = self._trust_in_rest(discount)
            unknown = (1 - trust) ** 2 * unknown + trust**2 * self._variance_of_rest(discount)
        summing = self._rule.variance(self._rule.weights(discount), self._predicted)
        return Z_95 * np.sqrt(unknown + summing)

    def _variance(self, discount: float) -> Floats:
        """What the fitted coalitions leave unknown, by the process or else by its own misses."""
        if discount not in self._variances:
            believed = np.outer(self._posterior_variance(discount), self._scale)
            misses = (self._alpha / np.diag(self._inverse)[:, None])[:-1]  # each left out in turn
            rough = rough_variance(self._fitted, misses, discount)
            # The less of a game the process explains, the less its own view of its error counts.
            spread = np.maximum(self._spread, np.finfo(float).tiny)
            unexplained = np.minimum(np.square(misses).mean(axis=0) / spread, 1)
            widening = 1 + unexplained**2
            self._variances[discount] = np.maximum(_BELIEF * believed, rough) * widening
        return self._variances[discount]

    def _trust_in_rest(self, discount: float) -> Floats:
        """The weight of the unbiased correction, which is the same for all so that sums hold."""
        unknown = self._variance(discount).sum(axis=0)
        noise = self._variance_of_rest(discount).sum(axis=0)
        return unknown / np.maximum(unknown + noise, np.finfo(float).tiny)

    def _variance_of_rest(self, discount: float) -> Floats:
        return self._rest.sampling_variance(self._rest_residuals, discount)

    def _posterior_variance(self, discount: float) -> Floats:
        rule, process = quadrature(self._n, COARSE), self._process
        weights, own = rule.weights(discount), self._fitted.own_weights(discount)
        nodes = self._place(rule.members)
        prior, cross_covariance = np.zeros(self._n), np.zeros((self._n, len(self._known)))
        for rows in blocks(len(nodes)):
            later = slice(rows.start, None)
            between = process.covariance(nodes[rows], nodes[later])
            # The covariance is symmetric, so what lies past this block counts twice.
            between[:, len(between) :] *= 2
            prior += np.einsum("nk,kn->n", weights[:, rows], between @ weights[:, later].T)
            cross_covariance += weights[:, rows] @ process.covariance(nodes[rows], self._known)
        direct = own @ self._among[:-1]
        prior += np.einsum("nk,nk->n", own, (direct - 2 * cross_covariance)[:, :-1])
        cross_covariance -= direct
        smooth = prior - np.einsum("nk,nk->n", cross_covariance @ self._inverse, cross_covariance)
        noise = weights**2 @ (process.noise(nodes) * (1 - rule.unseen))
        noise -= own**2 @ process.noise(self._known)[:-1]
        return np.maximum(smooth, 0) + np.maximum(noise, 0)

    def _predict(self, members: Members) -> Floats:
        predicted = np.empty((len(members), len(self._level)))
        for rows in blocks(len(members)):
            between = self._process.covariance(self._place(members[rows]), self._known)
            predicted[rows] = self._level + between @ self._alpha
        return predicted

    def _place(self, members: Members) -> Points:
        return Points.of(members, self._weights, self._process.inverse_lengthscale)
