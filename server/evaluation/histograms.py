"""AUROC and AUPRC from histograms of the outputs, which can be pooled where ranks cannot.

A histogram's bins have a width that is a power of two, chosen to fit its own examples. Histograms
with different widths then merge without error into one with the widest.
"""

import math
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from ...tasks.meaning import IGNORED, Meaning

MOST_BINS, FEWEST_BINS = 8192, 256
FINEST = -24  # the exponent of the narrowest bin: about float32's resolution
LARGEST_LOG_ODDS = 750.0
_HEAD = 3  # a histogram begins with its number of bins, their exponent, and the first one's place

# A histogram's exponent, the places of its occupied bins, and their counts of no and of yes.
Bins = tuple[int, np.ndarray, np.ndarray]


def histograms(meaning: Meaning, outputs: Tensor, targets: Tensor) -> np.ndarray:
    """One for each class or label, end to end."""
    scores = meaning.by_position(outputs).flatten(0, 1).double()
    labels = meaning.labels(outputs, targets).flatten(0, 1).numpy()
    if meaning.form == "probabilities":
        scores = scores.clamp(0, 1).logit()
    elif meaning.kind == "classes":
        scores = scores.log_softmax(1)
        scores = scores - (-scores.expm1()).log()
    # This keeps the order, and keeps a few sure answers from widening every bin.
    scores = scores.nan_to_num().clamp(-LARGEST_LOG_ODDS, LARGEST_LOG_ODDS).asinh().numpy()
    columns = [1] if meaning.kind == "classes" and meaning.width == 2 else range(meaning.width)
    # The errors of many classes cancel in their mean.
    size = max(FEWEST_BINS, int(MOST_BINS / math.sqrt(len(columns))))
    parts = []
    for column in columns:
        own, yes = (labels, column) if meaning.kind == "classes" else (labels[:, column], 1)
        counted = own != IGNORED
        parts.append(_histogram(scores[counted, column], own[counted] == yes, size))
    return np.concatenate(parts)


def occupied_bins(row: np.ndarray) -> list[Bins]:
    """Raises ValueError unless `row` could have come from `histograms`."""
    size = int(row[0])
    if not FEWEST_BINS <= size <= MOST_BINS:
        raise ValueError("no histogram")
    found = []
    for histogram in row.reshape(-1, _HEAD + 2 * size):
        _, exponent, first = histogram[:_HEAD]
        counts = histogram[_HEAD:].reshape(2, size)
        if not FINEST <= exponent <= 0 or counts.min() < 0:
            raise ValueError("no histogram")
        places = np.flatnonzero(counts.any(axis=0))
        found.append((int(exponent), first + places, counts[:, places]))
    return found


def pooled_area(metric: str, sites: Sequence[Sequence[Bins]]) -> float:
    """The mean over the classes or labels that have both a yes and a no at these sites."""
    areas = []
    for parts in zip(*sites, strict=True):
        widest = max(exponent for exponent, _, _ in parts)
        places = np.concatenate([at // 2 ** (widest - exponent) for exponent, at, _ in parts])
        highest_first = np.unique(-places, return_inverse=True)[1]
        counts = np.concatenate([counts for _, _, counts in parts], axis=1)
        no, yes = (np.bincount(highest_first, weights) for weights in counts)
        if not (no.any() and yes.any()):
            continue
        if metric == "auroc":  # a pair within one bin is a tie
            areas.append(no @ (yes.cumsum() - yes / 2) / (no.sum() * yes.sum()))
        else:
            areas.append(yes @ (yes.cumsum() / (yes + no).cumsum()) / yes.sum())
    return float(np.mean(areas)) if areas else math.nan


def _histogram(values: np.ndarray, is_yes: np.ndarray, size: int) -> np.ndarray:
    span = float(np.ptp(values)) if len(values) else 0
    exponent = math.ceil(math.log2(max(span / (size - 1), 2.0**FINEST)))
    places = np.floor(values / 2.0**exponent).astype(np.int64)
    first = int(places.min()) if len(places) else 0
    counts = np.bincount(places - first + size * is_yes, minlength=2 * size)
    return np.concatenate([[size, exponent, first], counts]).astype(np.float64)
