"""Compare jobmaster with its peers on a throw-away PostgreSQL. Exits with 1 unless every target is met."""

import argparse
import importlib
import os
import pkgutil
import platform
import signal
import statistics
import sys
import time
from importlib.metadata import version
from types import ModuleType

import psutil

from tests.benchmarks import measures
from tests.benchmarks.bench import SERVER_SETTINGS, Bench
from tests.benchmarks.targets import readable
from tests.benchmarks.workers import BenchmarkError
from tests.support.postgres import PostgresServer

DEFAULT_ROUNDS = 3
LONG_MEASURES = ("big-table", "old-snapshot", "sustained")  # these go last
MEASURES = sorted(
    (module.name.replace("_", "-") for module in pkgutil.iter_modules(measures.__path__)),
    key=lambda name: name in LONG_MEASURES,
)
# "quick" stands for these, in one round each.
HEADLINES = ("drain", "ordinary-jobs", "many-keys", "shared-sleep", "steps", "atomic-write", "celery-tasks")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    choices = f"quick, for the headline measures in about five minutes, or some of {', '.join(MEASURES)}. Default: all"
    parser.add_argument("measures", nargs="*", metavar="measure", help=choices)
    parser.add_argument("--rounds", type=int, help=f"default: {DEFAULT_ROUNDS}, or 1 for the longest measures")
    parser.add_argument("--scale", type=float, default=1, help="multiplies sizes and durations, to try a measure out")
    arguments = parser.parse_args()
    arguments.measures = [name.lower().replace("_", "-") for name in arguments.measures or MEASURES]
    if arguments.measures == ["quick"]:
        arguments.measures, arguments.rounds = HEADLINES, 1 if arguments.rounds is None else arguments.rounds
    if unknown := [name for name in arguments.measures if name not in MEASURES]:
        parser.error(f"no measure is called {unknown[0]}; choose from {', '.join(MEASURES)}")
    if arguments.scale <= 0 or (arguments.rounds is not None and arguments.rounds <= 0):
        parser.error("--rounds and --scale must be above zero")
    return arguments


def describe_machine(server: PostgresServer) -> str:
    with server.connect() as connection:
        postgres = connection.info.parameter_status("server_version").split()[0]
    return (
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GB, load {os.getloadavg()[0]:.1f} at the start; "
        f"Python {platform.python_version()}, Django {version('django')}, PostgreSQL {postgres}"
    )


def take(measure: ModuleType, bench: Bench, rounds: int) -> list[tuple[bool, str]]:
    """Print a measure's figures. Returns, for each target, whether it is met and by how much."""
    began = time.monotonic()
    results = [measure.run(bench) for _ in range(rounds)]
    print(f"  It took {time.monotonic() - began:.0f} s.")
    samples = {label: [result[label] for result in results] for label in results[0]}
    medians = {label: statistics.median(values) for label, values in samples.items()}
    for label, values in samples.items():
        print(f"  {label:<36}{readable(medians[label]):>10} {measure.UNIT}   [{'; '.join(map(readable, values))}]")
    return [(target.is_met(medians), target.describe(medians)) for target in measure.TARGETS]


def main() -> int:
    arguments = parse_arguments()
    sys.stdout.reconfigure(line_buffering=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that workers and the server are stopped
    summary = []
    with PostgresServer(SERVER_SETTINGS) as server:
        bench = Bench(server, arguments.scale)
        print(describe_machine(server))
        print("Each line gives the median, then [every round].")
        for name in arguments.measures:
            measure = importlib.import_module(f"{measures.__name__}.{name.replace('-', '_')}")
            print(f"\n{name}: {measure.__doc__.splitlines()[0]}")
            try:
                verdicts = take(measure, bench, arguments.rounds or getattr(measure, "ROUNDS", DEFAULT_ROUNDS))
            except BenchmarkError as error:
                print(error)
                summary.append(("FAILED", name, str(error).splitlines()[0]))
                continue
            for is_met, description in verdicts:
                verdict = "met" if is_met else "MISSED"
                print(f"  {verdict}: {description}")
                summary.append((verdict, name, description))
    print("\nTargets" if arguments.scale == 1 else f"\nA trial at scale {arguments.scale:g}: not figures to quote")
    for verdict, name, description in summary:
        print(f"  {verdict:<8}{name:<22}{description}")
    return 0 if all(verdict == "met" for verdict, _, _ in summary) else 1


if __name__ == "__main__":
    sys.exit(main())
