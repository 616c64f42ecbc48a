"""The model and the data. As it stands, it learns the digits that scikit-learn ships.

Keep a client's own files in data/<its name>/ and the server's in data/server/: under compose,
each container sees only its own folder.
"""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import Dataset, TensorDataset

PARTS = {"north": slice(0, 450), "south": slice(450, 1150), "west": slice(1150, 1350)}


def model() -> nn.Module:
    return nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))


def train_data(client: str) -> Dataset:
    """(input, target) pairs. Called only at that client."""
    return digits(PARTS[client])


def validation_data() -> Dataset:
    """What every coalition is scored on. Called only at the server."""
    return digits(slice(1350, None))


def digits(rows: slice) -> Dataset:
    pixels, labels = map(torch.tensor, load_digits(return_X_y=True))
    return TensorDataset(pixels[rows].float() / 16, labels[rows])
