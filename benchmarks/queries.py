"""Time `intfedsv report` and the API on a long run: python benchmarks/queries.py [--out DIR]

The run is real: a small linear model, with every coalition of every round evaluated. A folder
that already holds it is used again.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import httpx

from intfedsv.server.reports import load_report

ROUNDS, CLIENTS, REPEATS = 100, 10, 7
COMMAND_SECONDS, API_SECONDS = 1.0, 0.1
INTFEDSV = (sys.executable, "-m", "intfedsv.cli")

TASK = """\
import zlib

import torch
from torch.utils.data import TensorDataset

CENTRES = torch.randn(10, 8, generator=torch.Generator().manual_seed(0))


def blobs(name, size):
    generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
    labels = torch.randint(10, (size,), generator=generator)
    return TensorDataset(CENTRES[labels] + torch.randn(size, 8, generator=generator), labels)


def model():
    return torch.nn.Linear(8, 10)


def train_data(client):
    return blobs(client, 128)


def validation_data():
    return blobs("validation", 10_000)
"""


def make_run(out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    (out / "task.py").write_text(TASK)
    settings = [
        *(
            f"task={out / 'task.py'}",
            f"federation.clients={CLIENTS}",
            f"federation.rounds={ROUNDS}",
        ),
        *("training.epochs=1", "valuation.mode=exact", "valuation.threshold=0"),
    ]
    flags = [part for setting in settings for part in ("--set", setting)]
    subprocess.run([*INTFEDSV, "run", "--in-process", "--out", out, *flags], check=True)


def met(name: str, target: float, work: Callable[[int], object]) -> bool:
    seconds = []
    for repeat in range(REPEATS):
        began = time.perf_counter()
        work(repeat)
        seconds.append(time.perf_counter() - began)
    median = statistics.median(seconds)
    print(f"{name:32} median {median:.3f} s, worst {max(seconds):.3f} s (target {target} s)")
    return median <= target


def time_api(address: str) -> bool:
    with httpx.Client(trust_env=False) as client:

        def get(path: str, **query: object) -> object:
            return client.get(f"{address}/api/runs{path}", params=query).raise_for_status()

        requests = {
            "list of runs": lambda i: get(""),
            "report, asked before": lambda i: get("/latest/report"),
            "report, at a new discount": lambda i: get("/latest/report", discount=0.1 + i / 10),
            "report, at a new threshold": lambda i: get("/latest/report", threshold=(i + 1) * 1e-7),
            "report, with a new budget": lambda i: get("/latest/report", budget=1000 + i),
            "a new coalition": lambda i: get("/latest/coalition", client=f"client-{i + 1}"),
            "report.csv": lambda i: get("/latest/report.csv"),
            "report.html": lambda i: get("/latest/report.html"),
            "utilities.csv": lambda i: get("/latest/utilities.csv"),
        }
        results = [met(f"API: {name}", API_SECONDS, work) for name, work in requests.items()]
    return all(results)


def measure(out: Path) -> bool:
    if not (out / "ledger.sqlite").exists():
        make_run(out)
    report = load_report(out)
    if (len(report.valued_rounds), len(report.clients)) != (ROUNDS, CLIENTS):
        sys.exit(f"{out} holds no run of {ROUNDS} valued rounds and {CLIENTS} clients")

    def command(repeat: int) -> object:
        discount = ["--discount", str(1 - repeat / 10)]
        return subprocess.run(
            [*INTFEDSV, "report", out, *discount], check=True, capture_output=True
        )

    quick = met("intfedsv report", COMMAND_SECONDS, command)
    serve = [*INTFEDSV, "serve", out, "--port", "0"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
        try:
            return time_api(server.stdout.readline().split()[-1]) and quick
        finally:
            server.terminate()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="where to keep the run")
    with tempfile.TemporaryDirectory() as scratch:
        return int(not measure(parser.parse_args().out or Path(scratch)))


if __name__ == "__main__":
    sys.exit(main())
