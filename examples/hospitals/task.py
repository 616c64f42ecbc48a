"""Five hospitals, each with a CSV file of its own, learn to tell malignant tumours from benign."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.utils.data import Dataset, TensorDataset

DATA = Path(__file__).parent / "data"
# Scales that all agree on beforehand: each hospital's own mean would put them in different units.
TYPICAL = {
    "radius": 14.0,
    "texture": 19.0,
    "smoothness": 0.1,
    "compactness": 0.1,
    "concavity": 0.09,
    "symmetry": 0.18,
}


def model() -> nn.Module:
    return nn.Sequential(nn.Linear(len(TYPICAL), 16), nn.ReLU(), nn.Linear(16, 1))


def train_data(client: str) -> Dataset:
    return patients(DATA / f"{client}.csv")


def validation_data() -> Dataset:
    return patients(DATA / "validation.csv")


def patients(path: Path) -> Dataset:
    table = pd.read_csv(path, sep=None, engine="python", encoding="utf-8-sig")
    table = table.rename(columns=lambda title: title.strip().lower())
    columns = [*TYPICAL, "malignant"]
    if missing := [column for column in columns if column not in table]:
        raise ValueError(f"the first line of {path.name} lacks the columns {missing}")
    table = table[columns].dropna(how="all").astype("float32")
    if not np.isfinite(table).all(axis=None):
        raise ValueError(f"{path.name} has an empty or infinite cell")
    features = table[list(TYPICAL)] / pd.Series(TYPICAL) - 1
    labels = torch.tensor(table["malignant"].to_numpy())
    return TensorDataset(torch.tensor(features.to_numpy("float32")), labels)
