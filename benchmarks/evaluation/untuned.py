"""Models as users write them. No rule of the engine names any of them."""

import torch
from torch import nn
from torch.nn import functional as F


class FunctionalCnn(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(1, 10, 5), nn.Conv2d(10, 20, 5)
        self.drop = nn.Dropout2d(0.2)
        self.fc1, self.fc2 = nn.Linear(320, 50), nn.Linear(50, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = F.relu(F.max_pool2d(self.conv1(x), 2))
        x = F.relu(F.max_pool2d(self.drop(self.conv2(x)), 2))
        x = F.dropout(F.relu(self.fc1(x.view(-1, 320))), 0.2, self.training)
        return F.log_softmax(self.fc2(x), dim=1)


def _cnn(first: int, second: int, hidden: int, norm: bool) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in ((1, first), (first, second)):
        layers.append(nn.Conv2d(inputs, outputs, 3, padding=1))
        layers += [nn.BatchNorm2d(outputs)] if norm else []
        layers += [nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    head = [nn.Linear(second * 7 * 7, hidden), nn.ReLU(), nn.Linear(hidden, 10)]
    return nn.Sequential(*layers, nn.Flatten(), *head)


def narrow_cnn() -> nn.Module:
    return _cnn(8, 16, 64, norm=False)


def batch_norm_cnn() -> nn.Module:
    return _cnn(16, 32, 64, norm=True)


def wide_cnn() -> nn.Module:
    return _cnn(32, 64, 128, norm=False)


def tanh_cnn() -> nn.Module:
    first = [nn.Conv2d(1, 8, 5), nn.Tanh(), nn.AvgPool2d(2)]
    second = [nn.Conv2d(8, 12, 3), nn.Tanh(), nn.AvgPool2d(2)]
    return nn.Sequential(*first, *second, nn.Flatten(), nn.Linear(12 * 5 * 5, 10))


def batch_norm_mlp() -> nn.Module:
    first = [nn.Linear(784, 256), nn.BatchNorm1d(256), nn.ReLU()]
    second = [nn.Linear(256, 128), nn.BatchNorm1d(128), nn.ReLU()]
    return nn.Sequential(nn.Flatten(), *first, *second, nn.Linear(128, 10))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.norm1, self.norm2 = nn.BatchNorm2d(outputs), nn.BatchNorm2d(outputs)
        projection = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)]
        self.shortcut = nn.Sequential(*projection if stride > 1 else [])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        out = self.norm2(self.conv2(F.relu(self.norm1(self.conv1(x)))))
        out += self.shortcut(x)
        return F.relu(out)


def residual_net() -> nn.Module:
    stem = [nn.Conv2d(1, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU()]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10)]
    return nn.Sequential(*stem, Residual(16, 16), Residual(16, 32), *head)


class RowLstm(nn.Module):
    """Reads an image a row at a time."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(28, 64, batch_first=True), nn.Linear(64, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.lstm(x.squeeze(1))[0][:, -1])


SMALL_CNNS = {
    "functional-cnn": FunctionalCnn,
    "narrow-cnn": narrow_cnn,
    "batch-norm-cnn": batch_norm_cnn,
    "wide-cnn": wide_cnn,
    "tanh-cnn": tanh_cnn,
}
OTHERS = {"batch-norm-mlp": batch_norm_mlp, "residual-net": residual_net, "lstm": RowLstm}
