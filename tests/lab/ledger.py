"""What jobs did, in a file outside jobmaster; and gates, with which a test holds a job up."""

import json
import os
import time
from pathlib import Path

import jobmaster


class Ledger:
    def __init__(self, folder=None):
        self.folder = Path(folder or os.environ["LAB_FOLDER"])

    def write(self, event, **details):
        entry = {"event": event, "pid": os.getpid(), "at": time.monotonic(), **details}
        if context := jobmaster.current_context():
            entry |= {"job": str(context.job_id), "attempt": context.attempt}
        # One write to a file opened for appending is not mixed with another's.
        with (self.folder / "ledger").open("ab", buffering=0) as file:
            file.write(json.dumps(entry, default=str).encode() + b"\n")

    def entries(self, event=None):
        path = self.folder / "ledger"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [entry for entry in map(json.loads, lines) if event in (None, entry["event"])]

    def labels(self, event="start"):
        return [entry["label"] for entry in self.entries(event)]

    def most_at_once(self):
        running = most = 0
        for entry in self.entries():
            running += {"start": 1, "end": -1}.get(entry["event"], 0)
            most = max(most, running)
        return most

    def open(self, gate):
        (self.folder / f"gate-{gate}").touch()

    def wait_at(self, gate):
        while not (self.folder / f"gate-{gate}").exists():
            time.sleep(0.01)
