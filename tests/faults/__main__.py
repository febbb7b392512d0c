"""The soak: a long storm and its audit. It fails on any finding, and unless memory and descriptors are flat."""

import argparse
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

import django


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("--jobs", type=int, default=200_000, help="commit at least this many (default: %(default)s)")
    parser.add_argument("--faults", type=int, default=300, help="inject at least this many (default: %(default)s)")
    parser.add_argument("--pause", type=float, default=2, help="rough seconds between faults (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="default: a new one")
    options = parser.parse_args()
    if min(options.jobs, options.faults, options.pause) <= 0:
        parser.error("--jobs, --faults and --pause must be above zero")
    # So that the server and the workers are ended too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Terminated."))
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    django.setup()
    return soak(options.jobs, options.faults, options.pause, options.seed)


def soak(jobs, faults, pause, seed):
    from tests.faults import report
    from tests.faults.audit import audit
    from tests.faults.evidence import Evidence
    from tests.faults.gauges import Gauges
    from tests.faults.site import Site
    from tests.faults.storm import Storm

    folder, seconds = Path(tempfile.mkdtemp(prefix="jobmaster-soak-")), faults * pause
    print(f"Seed {seed}: {jobs} jobs and {faults} faults, for at least {seconds:.0f} s, in {folder}", flush=True)
    with Site() as site, Storm(site, folder, seed, jobs_a_second=1.1 * jobs / seconds, pause=pause) as storm:
        gauges = Gauges(storm)
        storm.rage(jobs, faults, gauges.sample)
        print("Memory is resident size. Tables are in MB, with their indexes. Waiting for the rest.", flush=True)
        # A long pass of retention is followed by a rest of up to a minute.
        storm.calm(patience=150)
        evidence = Evidence(storm)
        findings = audit(evidence)
    print(report.summary(evidence))
    rises = list(gauges.rises())
    print("From the middle fifth to the last:", ", ".join(f"{name} {rise:+.1f}" for name, rise, _ in rises))
    problems = [f"Not flat: {name} rose by more than {allowed}." for name, rise, allowed in rises if rise > allowed]
    problems += [report.failure(evidence, findings)] if findings else []
    print("\n".join(problems) or f"Passed, in {time.monotonic() - storm.began:.0f} s.")
    if not problems:
        shutil.rmtree(folder)
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
