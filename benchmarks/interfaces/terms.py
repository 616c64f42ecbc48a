"""Times a change of terms through the API, on runs whose coalitions are sampled.

    python benchmarks/interfaces/terms.py [--out DIR] [--commands CLIENTS]

Only the first report should fit the estimator. Runs that DIR already holds are used again.
With --commands it times the commands instead, on a run in which some clients have wrong labels.
"""

import argparse
import json
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import httpx
import psutil
from times import INTFEDSV, TASK, command, median_seconds

CLIENTS = (14, 300)
ROUNDS = 3
POISONED = 20  # with --commands, one client in so many has wrong labels
BUDGET_TARGET = 0.1  # seconds
QUESTIONS = {  # each is new to the server
    "The first report": [{}],
    "A new budget": [{"budget": 1000 + step} for step in range(9)],
    "A new basis": [{"shares": basis} for basis in ("midpoint", "gain", "examples")],
    "A new discount": [{"discount": discount} for discount in (0.9, 0.8, 0.7)],
}


def training(out: Path, clients: int, poisoners: Sequence[str] = ()) -> tuple[object, ...]:
    settings = (f"task={TASK}", f"federation.clients={clients}", f"federation.rounds={ROUNDS}")
    settings += ("training.epochs=1", "training.learning_rate=0.2")
    settings += tuple(f"misbehaviour.{name}=wrong-labels" for name in poisoners)
    flags = (part for setting in settings for part in ("--set", setting))
    return "run", "--in-process", "--out", out, *flags


def time_command(*arguments: object) -> None:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    wall = command(*arguments, repeats=1)
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    print(f"| `{arguments[0]}` | {wall:.3g} | {cpu:.3g} |", flush=True)


def time_commands(out: Path, clients: int, copy: Path) -> None:
    poisoners = [f"client-{number}" for number in range(POISONED, clients + 1, POISONED)]
    print("| Command | Seconds | CPU seconds |\n| --- | --- | --- |")
    if not out.exists():
        time_command(*training(out, clients, poisoners))
    time_command("report", out)
    time_command("verify", out)
    time_command("settle", shutil.copytree(out, copy), "--budget", 10000)  # a run is paid once
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print(f"\nThe commands took {peak / 2**20:.2f} GiB at most")
    rows = json.loads((out / "report.json").read_text())["clients"]
    for figure, error in ("midpoint", "error"), ("gain", "gain_error"), ("worth", None):
        lowest = sorted(rows, key=lambda row: row[figure])[: len(poisoners)]
        found = sum(row["name"] in poisoners for row in lowest)
        print(f"By {figure}, {found} of the {len(poisoners)} lowest have wrong labels")
        if error:
            spread = statistics.stdev(row[figure] for row in rows)
            usual = statistics.median(row[error] for row in rows)
            print(f"  Standard deviation {spread:.2g}, median error {usual:.2g}")
    print(
        f"They have {sum(row['share'] for row in rows if row['name'] in poisoners):.2%} in shares"
    )


def time_questions(out: Path) -> Iterator[tuple[str, float, float]]:
    """Each kind's median wall time, and the mean CPU time that it cost the server."""
    serve = [*INTFEDSV, "serve", out, "--port", "0"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = f"{server.stdout.readline().split()[-1]}/api/runs/latest/report"
            process = psutil.Process(server.pid)
            with httpx.Client(trust_env=False, timeout=None) as client:
                for name, queries in QUESTIONS.items():
                    left, before = iter(queries), sum(process.cpu_times()[:2])
                    wall = median_seconds(
                        lambda _, left=left: client.get(url, params=next(left)).raise_for_status(),
                        len(queries),
                    )
                    yield name, wall, (sum(process.cpu_times()[:2]) - before) / len(queries)
        finally:
            server.terminate()


def time_terms(folder: Path) -> None:
    missed = False
    print("| Clients | Request | Seconds | The server's CPU seconds |\n| --- | --- | --- | --- |")
    for clients in CLIENTS:
        if not (out := folder / f"sampled-{clients}").exists():
            command(*training(out, clients), repeats=1)
        for name, wall, cpu in time_questions(out):
            print(f"| {clients} | {name} | {wall:.3g} | {cpu:.3g} |", flush=True)
            missed |= name == "A new budget" and wall > BUDGET_TARGET
    if missed:
        sys.exit(f"A new budget took over {BUDGET_TARGET} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="where to keep the runs")
    parser.add_argument("--commands", type=int, metavar="CLIENTS", help="time the commands")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.out or Path(scratch)
        if clients := arguments.commands:
            time_commands(folder / f"poisoned-{clients}", clients, Path(scratch) / "copy")
        else:
            time_terms(folder)


if __name__ == "__main__":
    main()
