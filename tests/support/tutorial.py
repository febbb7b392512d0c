"""Follows docs/tutorial.md: writes its `python` blocks, runs its `sh` blocks, and expects its `text` blocks."""

import os
import re
import signal
import subprocess
from pathlib import Path

from tests.support.waiting import PATIENCE, wait_for

TUTORIAL = Path(__file__).resolve().parents[2] / "docs" / "tutorial.md"
RUNS_UNTIL_CTRL_C = "python manage.py jobmaster_worker\n"


def follow(folder, programs):
    """`programs` is the bin folder of an environment with jobmaster in it. Returns how many outputs were as shown."""
    environment = {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}", "PYTHONUNBUFFERED": "1"}
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", TUTORIAL.read_text(), re.DOTALL | re.MULTILINE)
    for (kind, body), (next_kind, next_body) in zip(blocks, [*blocks[1:], ("", "")], strict=True):
        if kind == "python":
            path, _, place = body.split("\n")[0].removeprefix("# ").partition(", ")
            with (folder / path).open("a" if place == "at the end" else "w") as file:
                file.write(f"\n{body}")
        elif kind == "sh":
            _run(body, next_body.splitlines() if next_kind == "text" else [], folder, environment)
    return sum(kind == "text" for kind, _ in blocks)


def _run(script, expected, folder, environment):
    log = folder / "output.log"

    def shows_all():
        patterns = (".*".join(re.escape(part.strip()) for part in line.split("...")) for line in expected)
        return all(re.search(pattern, log.read_text()) for pattern in patterns)

    with log.open("w") as output:
        command = script.split() if script == RUNS_UNTIL_CTRL_C else ["sh", "-ec", script]
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output)
    try:
        if script == RUNS_UNTIL_CTRL_C:
            wait_for(lambda: shows_all() or process.poll() is not None)
            process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 0 and shows_all(), f"{script}\nshould show {expected}:\n{log.read_text()}"
    finally:
        process.kill()
