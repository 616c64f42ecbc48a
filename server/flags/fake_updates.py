"""Finds the accepted updates that no training made: zeros, noise, replays and tokens."""

import numpy as np

from .findings import FlagName
from .observations import Observations, mean_of, of_peers

# Lengths of steps: in roundings of the weights, and over the model's length.
STILL = 4
SETTLED = 1e-4
TOKEN = 0.1  # of the steps that the same client took alone

# Patterns, in standard deviations of noise.
NO_MEAN_PATTERN = 1.8
NO_PATTERN = 4
CLEAR_PATTERN = 10
STRONG_PATTERN = 30

# Agreement is a mean of squared standard normal numbers where an update is noise.
NO_AGREEMENT = 6
NO_MEAN_AGREEMENT = 1.8
CLEAR_AGREEMENT = 5
SURE_DIMENSION = 200
LEAST_DIMENSION = 8
LEARNT = 0.1  # a rise in utility that noise does not give

# Distances, as parts of the update's length.
NEAR = 0.35
COARSE_ROUNDING = 0.01
CONTRAST = 10


def fake_updates(seen: Observations) -> dict[FlagName, np.ndarray]:
    """Where each flag applies. An update gets at most one."""
    measures = seen.measures
    still = measures["step"] <= STILL * measures["resolution"]
    judged = seen.accepted & ~_settled(measures)
    no_update = judged & _no_update(measures, still)
    judged &= ~still & ~no_update
    noise = judged & _noise(seen, judged)
    replayed = judged & ~noise & (_repeats_itself(seen) | _repeats_the_course(seen))
    token = judged & ~noise & ~replayed & _holds_back(seen)
    return {"no_update": no_update, "noise": noise, "replayed": replayed, "token": token}


def hidden_by_privacy(seen: Observations) -> np.ndarray:
    """The clients whose updates, taken together, show nothing but their declared noise."""
    pattern, agreement = (
        mean_of(seen.measures[n], seen.accepted) for n in ("pattern", "agreement")
    )
    always = (seen.private == seen.accepted).all(axis=0)
    return always & (pattern < NO_MEAN_PATTERN) & ~(agreement > NO_AGREEMENT)


def describe(flag: FlagName, seen: Observations, row: int, column: int) -> str:
    """The evidence of one round, as a clause."""
    measures = seen.measures[row, column]
    if flag == "no_update":
        wiped = measures["remains"] == 0 and measures["step"] > 0
        return "every weight was zero" if wiped else "the weights came back as they were sent"
    if flag == "token":
        part = measures["step"] / seen.solo_steps[column]
        return f"its step was {100 * part:.2g}% as long as those that it took when it trained alone"
    if flag == "noise":
        if measures["matrices"] and measures["pattern"] < NO_PATTERN:
            return (
                f"its pattern scored {measures['pattern']:.1f}, where random numbers score under "
                f"{NO_PATTERN}, and it bore no sign of learning from data"
            )
        return "it had no more in common with the other updates, or its own, than chance gives"
    own, course = measures["own"], measures["course"]
    if own["distance"] <= course["distance"] + own["rounding"] or np.isnan(course["distance"]):
        match, source = own, "its own update of round"
    else:
        forward = course["which"] > 0
        match = course
        source = "the global step of round" if forward else "the way back to the start of round"
    return f"it was {source} {abs(match['which']):.0f}, {closeness(match)}"


def closeness(match: np.ndarray) -> str:
    if match["distance"] <= match["rounding"]:
        return "exactly but for scale and rounding"
    return f"but for scale and a difference of {100 * match['distance']:.2g}%"


def is_exact(match: np.ndarray) -> np.ndarray:
    return (match["distance"] <= match["rounding"]) & (match["rounding"] < COARSE_ROUNDING)


def is_noised_copy(seen: Observations, kind: str) -> np.ndarray:
    """Two honest updates differ by what training makes, and a disguised copy by noise."""
    measures = seen.measures
    match = measures[kind]
    near = (match["distance"] < NEAR) & (match["distance"] > match["rounding"]) & ~seen.private
    plain = near & (match["residue"] < NO_PATTERN) & (measures["sample_pattern"] > CLEAR_PATTERN)
    since = near & np.logical_or.accumulate(plain, axis=0)
    lasting = (plain.sum(axis=0) >= 3) & (mean_of(match["residue"], since) < NO_MEAN_PATTERN)
    # Honest differences too lack a pattern in some tasks: if all are rounded coarsely, say.
    honest = measures["own"]
    usual = of_peers(mean_of(honest["residue"], honest["distance"] > honest["rounding"])[None])
    alone = np.isnan(usual) & is_layered(measures) & (measures["sample_pattern"] > STRONG_PATTERN)
    return plain & ((usual > STRONG_PATTERN) | lasting & ((usual > NO_PATTERN) | alone))


def stands_out(match: np.ndarray) -> np.ndarray:
    """Whether it is far nearer than is usual in this round."""
    return CONTRAST * np.fmax(match["distance"], match["rounding"]) < of_peers(match["distance"])


def is_layered(measures: np.ndarray) -> np.ndarray:
    """Only in a linear model can honest training give the very same update twice."""
    return measures["matrices"] > 1


def _holds_back(seen: Observations) -> np.ndarray:
    """The clients that trained in earnest alone, and never for the others.

    Honest steps shrink as the shared model learns. But round 1 starts where solo training did, so
    only those who took part in it are judged, and by their longest step.
    """
    steps = np.where(seen.accepted, seen.measures["step"], 0)
    longest, took_part = steps.max(axis=0, initial=0), seen.accepted[:1].any(axis=0)
    # A learning rate that warms up makes everyone's early steps short.
    usual = of_peers(np.where(took_part, longest / seen.solo_steps.clip(1e-30), np.nan)[None])[0]
    return took_part & (longest < TOKEN * seen.solo_steps * np.fmin(usual, 1))


def _repeats_itself(seen: Observations) -> np.ndarray:
    measures = seen.measures
    own = measures["own"]
    # An honest update changes as the model does, so where the model stands still it may repeat.
    lag = measures["drift"] / np.fmax(own["distance"], own["rounding"])
    # One example moves a linear model in one direction only.
    several = (seen.weights > 2) & ~_is_sparse(measures)
    unusual = stands_out(own) & (lag > CONTRAST) & (is_layered(measures) | several)
    exact = is_exact(own) & (unusual | is_layered(measures) & (lag > CONTRAST**2))
    return exact | is_noised_copy(seen, "own")


def _is_sparse(measures: np.ndarray) -> np.ndarray:
    """As where few examples bear on a linear model's loss: the deaths, in a Cox model."""
    density = measures["density"]
    return ~is_layered(measures) & (density > 0) & (2 * density < of_peers(density))


def _repeats_the_course(seen: Observations) -> np.ndarray:
    measures = seen.measures
    course, own = measures["course"], measures["own"]
    # The global step may be mostly its own last update, which `_repeats_itself` judges.
    lead = np.nan_to_num(own["distance"], nan=1) / np.fmax(course["distance"], course["rounding"])
    alone = (
        stands_out(course)
        & (measures["dimension"] >= LEAST_DIMENSION)
        & (seen.accepted.sum(axis=1, keepdims=True) > 2)
    )
    noised = is_noised_copy(seen, "course") & (lead > 1)
    return noised | (is_exact(course) | alone) & (lead > CONTRAST)


def _settled(measures: np.ndarray) -> np.ndarray:
    """Where training has converged: nobody moves any more, and this client once did."""
    moves = measures["step"] > SETTLED
    return ~moves.any(axis=1, keepdims=True) & np.logical_or.accumulate(moves, axis=0)


def _no_update(measures: np.ndarray, still: np.ndarray) -> np.ndarray:
    # Some models learn only in their buffers; then nobody moves the weights.
    in_buffers = (measures["buffers_moved"] > 0) & ~(measures["density"] > 0).any()
    # Where so few examples bear on the loss, a round's batches may hold none that do.
    excused = in_buffers | _is_sparse(measures).any(axis=0)
    return still & ~excused | (measures["remains"] == 0) & ~still


def _noise(seen: Observations, judged: np.ndarray) -> np.ndarray:
    measures, run = seen.measures, seen.run
    plain = judged & ~seen.private & (measures["pattern"] < NO_PATTERN)
    unrelated = plain & ~(measures["agreement"] > NO_AGREEMENT)
    usual = of_peers(np.where(judged, measures["pattern"], np.nan))
    noise = plain & (usual > STRONG_PATTERN) | unrelated & (usual > CLEAR_PATTERN)
    # One who has mostly sent noise is not excused by a chance agreement.
    noise |= plain & (usual > CLEAR_PATTERN) & (2 * noise.sum(axis=0) > judged.sum(axis=0))

    # Where honest updates show no pattern either, it takes many rounds to tell.
    unrelated &= (measures["density"] > 0.9) & (measures["dimension"] >= LEAST_DIMENSION)
    agreement = np.where(judged, measures["agreement"], np.nan)
    learnt = run.utility(run.latest_score) - run.utility(run.header.initial_score) > LEARNT
    since = judged & np.logical_or.accumulate(unrelated, axis=0)
    lasting = unrelated.sum(axis=0) >= np.maximum(0.8 * since.sum(axis=0), 3)
    lasting &= mean_of(agreement, unrelated) < NO_MEAN_AGREEMENT
    telling = mean_of(of_peers(agreement), unrelated) > CLEAR_AGREEMENT
    in_vain = (measures["dimension"] >= SURE_DIMENSION) & (not learnt)
    return noise | unrelated & lasting & (telling | in_vain)
