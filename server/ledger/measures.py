"""What is measured of each accepted update when it comes in. Flags are judged on it later."""

from typing import NamedTuple

import numpy as np
from numpy.lib import recfunctions

MEASURES, PROBE = "measures", "lesson"  # names among an update's arrays

# The vector that an update is nearest to, whatever its scale, among those of one kind.
MATCH = np.dtype(
    [
        ("which", "f4"),  # a round, or a place among the round's accepted updates
        ("distance", "f4"),  # the part of the update that the best multiple of it leaves over
        ("rounding", "f4"),  # the distance that rounding alone could give an exact copy
        ("residue", "f4"),  # the pattern in what is left over
    ]
)

# A pattern is in standard deviations of noise. What cannot be measured is NaN.
FIELDS = np.dtype(
    [
        ("dimension", "f4"),  # of the sketch
        ("matrices", "f4"),
        ("resolution", "f4"),  # of the weights' type
        ("step", "f4"),  # its length, over the model's
        ("remains", "f4"),  # the length of the weights that it sent, over the model's
        ("buffers_moved", "f4"),
        ("density", "f4"),  # the part of the weights that it moves
        ("declared_noise", "f4"),  # its length over the model's; 0 unless the step bears it out
        ("pattern", "f4"),
        ("sample_pattern", "f4"),  # in the few entries where residues are measured
        ("agreement", "f4"),  # with the others, its last update and the last step; noise gives 1
        ("drift", "f4"),  # how far the model has moved since `own`, over its length
        ("own", MATCH),  # its own earlier updates
        ("course", MATCH),  # earlier global steps, and (as negative rounds) the way back to a model
        ("twin", MATCH),  # the other updates of this round
    ]
)

# The array MEASURES holds these, for good. A new measure goes into an array of another name.
_MATCH = [(name, "f4") for name in ("which", "distance", "rounding", "residue")]
_NUMBERS = ["dimension", "matrices", "resolution", "step", "remains", "buffers_moved", "density"]
_NUMBERS += ["declared_noise", "pattern", "sample_pattern", "agreement", "drift"]
STORED = np.dtype([(n, "f4") for n in _NUMBERS] + [(n, _MATCH) for n in ("own", "course", "twin")])


class Probes(NamedTuple):
    """Correlations with the right answers on some validation examples, or NaN if unknown."""

    fit: np.ndarray  # of the starting model's outputs
    own_fit: np.ndarray  # of the outputs of the model that the client sent
    towards: np.ndarray  # of the change between them
    news: np.ndarray  # of that change, apart from what only rescales the starting outputs


def solo_step(client: str) -> str:
    """The name, among a solo model's arrays, of this client's median `step` in training it."""
    return f"step of {client}"


def blank(*shape: int) -> np.ndarray:
    return np.full(shape, np.nan, dtype=FIELDS)


def from_stored(numbers: np.ndarray) -> np.ndarray:
    measures = blank(*numbers.shape[:-1])
    recfunctions.assign_fields_by_name(measures, numbers.view(STORED)[..., 0], False)
    return measures


def to_stored(measures: np.ndarray) -> np.ndarray:
    return recfunctions.require_fields(measures, STORED)[..., None].view(np.float32)
