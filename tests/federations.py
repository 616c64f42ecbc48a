"""A small real federation that trains in a moment, and ways to run it."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

from intfedsv.cli.launcher import run_in_process
from intfedsv.common.config import load_config
from intfedsv.server.app import Federation
from intfedsv.server.ledger import Ledger
from intfedsv.server.reports import load_report

BLOBS = """\
import zlib

import torch
from torch import nn
from torch.utils.data import TensorDataset

CENTRES = torch.randn(4, 12, generator=torch.Generator().manual_seed(0))


def blobs(name, size):
    generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
    labels = torch.randint(4, (size,), generator=generator)
    return CENTRES[labels] + 1.5 * torch.randn(size, 12, generator=generator), labels


def model():
    return nn.Sequential(nn.Linear(12, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 4))


def train_data(client):
    return TensorDataset(*blobs(client, 100 + zlib.crc32(client.encode()) % 60))


def validation_data():
    return TensorDataset(*blobs("validation", 400))
"""

# A task's `train` that does the usual training, and then `sabotage(model, context)`.
SABOTAGED = """
from intfedsv.client.training import train as usual
from intfedsv.tasks.losses import cross_entropy


def train(model, data, context):
    usual(model, data, context.settings, cross_entropy, context.device)
    with torch.no_grad():
        sabotage(model, context)
"""

SMALL = ("federation.clients=3", "federation.rounds=4", "training.epochs=1")
COMMAND = (sys.executable, "-m", "intfedsv.cli")


class Site:
    """A folder with a task file, and the runs made from it."""

    def __init__(self, folder: Path):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.out = folder / "runs"
        self.task = folder / "task.py"
        self.write_task()

    def write_task(self, *additions):
        """Later definitions replace those of the blobs task."""
        self.task.write_text("\n".join([BLOBS, *map(textwrap.dedent, additions)]))

    def settings(self, *overrides):
        return [f"task={self.task}", *SMALL, *overrides]

    def flags(self, *overrides):
        return [part for setting in self.settings(*overrides) for part in ("--set", setting)]

    def federation(self, *overrides, **options):
        return Federation(load_config(None, self.settings(*overrides)), self.out, **options)

    def run(self, *overrides, **options):
        run_in_process(self.federation(*overrides, **options))
        return self.report()

    def report(self, **terms):
        return load_report(self.out, **terms)

    def record(self):
        with Ledger(self.out) as ledger:
            return ledger.run()

    def written_report(self):
        return json.loads((self.out / "report.json").read_text())

    def command(self, *arguments, check=True):
        return intfedsv(*arguments, cwd=self.folder, check=check)


def intfedsv(*arguments, cwd=None, check=True):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, timeout=600
    )
    assert not check or done.returncode == 0, done.stderr
    return done


def by_name(report):
    return {client.name: client for client in report.clients}
