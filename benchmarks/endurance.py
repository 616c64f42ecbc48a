"""The server's memory over many rounds, with many clients, and with a large model.

python benchmarks/endurance.py [rounds] [clients] [model]
"""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from intfedsv.server.reports import load_report

WIDTH, LAYERS = 2048, 24
LARGE_TASK = f"""
import torch
from torch import nn
from torch.utils.data import TensorDataset

class Block(nn.Linear):
    def forward(self, x):
        return x + super().forward(x).relu() / 10

def model():
    return nn.Sequential(*[Block({WIDTH}, {WIDTH}) for _ in range({LAYERS})], nn.Linear({WIDTH}, 2))

def points(seed):
    inputs = torch.randn(16, {WIDTH}, generator=torch.Generator().manual_seed(seed))
    return TensorDataset(inputs, (inputs[:, 0] > 0).long())

def train_data(client):
    return points(int(client[-1]))

def validation_data():
    return points(0)
"""


def run(folder: Path, *settings: str) -> tuple[dict[int, float], float]:
    """Run a federation over gRPC: the server's resident MB after each round, and its peak."""
    command = [sys.executable, "-m", "intfedsv.cli", "run", "--out", str(folder / "runs")]
    command += [part for setting in settings for part in ("--set", setting)]
    resident, peak, began = {}, 0.0, time.perf_counter()
    with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL) as server:
        for line in map(bytes.decode, server.stderr or ()):
            status = Path(f"/proc/{server.pid}/status").read_text()
            megabytes = {
                key: int(kb) * 1.024e-3 for key, kb in re.findall(r"(Vm\w+):\s+(\d+)", status)
            }
            peak = max(peak, megabytes.get("VmHWM", 0))
            if found := re.match(r"Round (\d+) of", line):
                resident[int(found[1])] = megabytes["VmRSS"]
            elif line.startswith(("Error", "Warning")):
                print(line, end="")
    if server.returncode:
        sys.exit("the run failed")
    report = load_report(folder / "runs")
    delivered = sum(client.rounds_delivered or 0 for client in report.clients)
    print(
        f"  {len(report.clients)} clients, {len(report.rounds)} rounds, {delivered} updates, "
        f"{len(report.valued_rounds)} valued, {time.perf_counter() - began:.0f} s"
    )
    return resident, peak


def many_rounds(folder: Path) -> None:
    resident, _ = run(folder, "federation.rounds=200", "training.epochs=1", "data.train_size=600")
    for number in (20, 100, 150, 200):
        print(f"  {resident[number]:.0f} MB resident at round {number}")


def many_clients(folder: Path) -> None:
    _, peak = run(folder, "federation.clients=50", "federation.rounds=2", "training.epochs=1")
    print(f"  peak: {peak:.0f} MB")


def large_model(folder: Path) -> None:
    (folder / "task.py").write_text(LARGE_TASK)
    settings = ("federation.rounds=2", "training.epochs=1", "training.momentum=0")
    resident, peak = run(folder, f"task={folder / 'task.py'}", "valuation.threshold=1", *settings)
    size = (folder / "runs" / "model.safetensors").stat().st_size / 1e6
    print(f"  peak: {peak:.0f} MB, which is {peak / size:.1f} copies of the {size:.0f} MB model")
    print(f"  between rounds, with one copy: {resident[1]:.0f} MB")


if __name__ == "__main__":
    cases = {"rounds": many_rounds, "clients": many_clients, "model": large_model}
    for name in sys.argv[1:] or cases:
        print(name)
        with tempfile.TemporaryDirectory() as scratch:
            cases[name](Path(scratch))
