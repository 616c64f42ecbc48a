import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import TensorDataset


def make_model() -> nn.Module:
    return nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))


def load_partition(partition: int, partitions: int) -> TensorDataset:
    return _digits(slice(partition, 1400, partitions))


def load_test_set() -> TensorDataset:
    return _digits(slice(1400, None))


def _digits(rows: slice) -> TensorDataset:
    pixels, labels = map(torch.tensor, load_digits(return_X_y=True))
    return TensorDataset(pixels[rows].float() / 16, labels[rows])
