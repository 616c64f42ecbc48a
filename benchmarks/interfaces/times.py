"""Times each feature through each interface, on a usual run and on a far longer one.

    python benchmarks/interfaces/times.py [--out DIR]

Every coalition of every round is evaluated. Runs that DIR already holds are used again.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from shutil import copytree, which

import httpx
from playwright.sync_api import sync_playwright

from intfedsv.server.reports import load_report

SIZES = ((6, 10), (10, 100))  # clients and rounds
INTFEDSV = (sys.executable, "-m", "intfedsv.cli")
TASK = Path(__file__).with_name("blobs.py")
TARGETS = {"`--help`": 0.3, "`report`": 1.0, "API": 0.1}  # seconds, by how a row's name starts

Times = Iterator[tuple[str, float]]


def median_seconds(work: Callable[[int], object], repeats: int) -> float:
    """`work` is told which repeat it is, so that it can ask for something that is in no cache."""
    seconds = []
    for repeat in range(repeats):
        began = time.perf_counter()
        work(repeat)
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)


def command(*arguments: object, repeats: int = 3) -> float:
    call = partial(subprocess.run, [*INTFEDSV, *map(str, arguments)], check=True)
    return median_seconds(lambda _: call(capture_output=True), repeats)


def time_commands(out: Path, clients: int, rounds: int) -> Times:
    settings = (f"task={TASK}", f"federation.clients={clients}", f"federation.rounds={rounds}")
    settings += ("training.epochs=1", "valuation.metric=loss", "valuation.threshold=0")
    settings += ("training.learning_rate=0.1",)  # or the model would be too poor to pay for
    run = ("run", "--out", out, *(part for one in settings for part in ("--set", one)))
    yield "`--help`", command("--help")
    if not out.exists():
        yield "`run`", command(*run, repeats=1)
    if len(load_report(out).valued_rounds) != rounds:
        sys.exit(f"{out} holds no run of {rounds} valued rounds")
    yield "`run --resume`, with no round left", command(*run, "--resume", repeats=1)
    for name in ("runs", "report", "utilities", "compare"):
        yield f"`{name}`", command(name, out)
    with (table := out / "utilities.csv").open("w") as file:
        subprocess.run([*INTFEDSV, "utilities", out], stdout=file, check=True)
    yield "`value`", command("value", table)
    yield "`verify`", command("verify", out, repeats=1)
    yield "`settle --dry-run`", command("settle", out, "--budget", 1000, "--dry-run")
    with tempfile.TemporaryDirectory() as scratch:  # a run is settled and pruned only once
        copy = copytree(out, Path(scratch, "runs"))
        yield "`settle`", command("settle", copy, "--budget", 1000, repeats=1)
        statement = copy / "settlement-1" / "statements" / "client-1.json"
        yield "`verify --statement`", command("verify", "--statement", statement)
        yield "`prune`", command("prune", copy, "--yes", repeats=1)
    yield "`load_report`", median_seconds(lambda _: load_report(out), 3)


def time_serving(out: Path) -> Times:
    began, serve = time.perf_counter(), [*INTFEDSV, "serve", out, "--port", "0"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().split()[-1]
            yield "`serve`, until it listens", time.perf_counter() - began
            yield from time_api(address)
            yield "Page, until the shares show", time_page(address)
        finally:
            server.terminate()


def time_api(address: str) -> Times:
    with httpx.Client(trust_env=False) as client:

        def get(path: str, **query: object) -> object:
            return client.get(f"{address}/api/runs{path}", params=query).raise_for_status()

        requests = {
            "list of runs": lambda i: get(""),
            "report, at a new discount": lambda i: get("/latest/report", discount=0.1 + i / 10),
            "report, at a new threshold": lambda i: get("/latest/report", threshold=(i + 1) * 1e-7),
            "a coalition": lambda i: get("/latest/coalition", client=f"client-{i + 1}"),
            "`report.html`": lambda i: get("/latest/report.html"),
            "`utilities.csv`": lambda i: get("/latest/utilities.csv"),
        }
        for name, work in requests.items():
            yield f"API: {name}", median_seconds(work, 5)


def time_page(address: str) -> float:
    with sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=which("chromium"), args=offline)
        page = browser.new_page()

        def load(_repeat: int) -> None:
            page.goto(address)
            page.locator("#shares").get_by_text("client-1", exact=True).first.wait_for()

        return median_seconds(load, 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="where to keep the runs")
    with tempfile.TemporaryDirectory() as scratch:
        folder, columns = parser.parse_args().out or Path(scratch), []
        for clients, rounds in SIZES:
            out = folder / f"{clients}-{rounds}"
            columns.append(dict([*time_commands(out, clients, rounds), *time_serving(out)]))
    print("| Seconds |", *(f"{clients} clients, {rounds} rounds |" for clients, rounds in SIZES))
    print("| --- " * (len(SIZES) + 1) + "|")
    for name in columns[0]:
        print(f"| {name} |", *(f"{column[name]:.3g} |" for column in columns if name in column))
    rows = [row for column in columns for row in column.items()]
    if slow := {name for name, taken in rows if taken > TARGETS.get(name.split(":")[0], taken)}:
        sys.exit(f"Over the target: {', '.join(sorted(slow))}")


if __name__ == "__main__":
    main()
