"""A task so small that what is timed is everything around training."""

import zlib

import torch
from torch.utils.data import TensorDataset

CENTRES = torch.randn(10, 8, generator=torch.Generator().manual_seed(0))


def blobs(name: str, size: int) -> TensorDataset:
    generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
    labels = torch.randint(10, (size,), generator=generator)
    return TensorDataset(CENTRES[labels] + torch.randn(size, 8, generator=generator), labels)


def model() -> torch.nn.Module:
    return torch.nn.Linear(8, 10)


def train_data(client: str) -> TensorDataset:
    return blobs(client, 128)


def validation_data() -> TensorDataset:
    return blobs("validation", 4000)
