import importlib
import json

import pytest

from tests.support.examples import example, settings_with

LISTENERS = """
import logging, logging.handlers, multiprocessing, os, queue, threading, time

class Slow(logging.FileHandler):
    def emit(self, record):
        time.sleep(0.005)
        super().emit(record)

queues = {"plain": queue.Queue(), "simple": queue.SimpleQueue(), "shared": multiprocessing.Queue()}
for name, records in queues.items():
    logging.handlers.QueueListener(records, Slow(f"{os.environ['LAB_FOLDER']}/{name}.log")).start()
    logging.root.addHandler(logging.handlers.QueueHandler(records))
buffered = logging.FileHandler(f"{os.environ['LAB_FOLDER']}/buffered.log")
logging.root.addHandler(logging.handlers.MemoryHandler(1000, logging.CRITICAL, buffered))
LOGGING_CONFIG = None
logging.root.setLevel("INFO")
logging.getLogger("shop").info("Before the fork")
threading.Thread(target=threading.Event().wait, name="metrics pusher", daemon=True).start()
"""
STRUCTLOG = """
import structlog
from structlog.stdlib import ProcessorFormatter

structlog.configure(processors=[ProcessorFormatter.wrap_for_formatter], logger_factory=structlog.stdlib.LoggerFactory())
LOGGING["formatters"]["json"] = {
    "()": ProcessorFormatter,
    "processors": [
        structlog.stdlib.ExtraAdder(["job_id"]),
        ProcessorFormatter.remove_processors_meta,
        structlog.processors.dict_tracebacks,
        structlog.processors.JSONRenderer(),
    ],
}
from django.core import checks
checks.register(lambda **kwargs: [checks.Warning("A check's warning")])
"""


@pytest.fixture
def observed(configure):
    configure(IMPORTS=["tests.lab.observed"], WORKER={"PROCESSES": 1})
    return importlib.reload(importlib.import_module("tests.lab.observed"))


def test_handlers_behind_listeners_and_buffers_get_every_line_once(processes, observed, tmp_path):
    observed.chatter.enqueue(fails=True)
    observed.chatter.enqueue()
    processes.burst(env=settings_with(tmp_path, LISTENERS))
    for name in ("plain", "simple", "shared", "buffered"):
        text = (tmp_path / f"{name}.log").read_text()
        counts = {"A line of the job's\n": 2, "failed for good": 1, "Before the fork": 1, "Stopped.": 1}
        assert {words: text.count(words) for words in counts} == counts, name
        assert "will not exist in the processes that run jobs: metrics pusher. " in text


def test_with_structlog_every_line_is_json_and_has_no_secret(processes, observed, tmp_path):
    chatter = observed.chatter.enqueue("hunter2", fails=True)
    structured = observed.use_structlog.enqueue("hunter2")
    output = processes.burst(env=settings_with(tmp_path, example("JsonFormatter"), STRUCTLOG)).output
    lines = [json.loads(line) for line in output.splitlines()]
    for words, job in {
        "A check's warning": None,
        "A line of the job's": chatter,
        "Its own label": chatter,
        "A warning of the job's": chatter,
        "Exception in thread": chatter,
        "failed for good": chatter,
        "Structured": structured,
        "succeeded in": structured,
    }.items():
        assert [line.get("job_id") for line in lines if words in line["event"]] == [job and str(job.pk)], words
    assert output.count('"exc_value": "refused ********"') == 2 and "hunter2" not in output


def test_a_handler_of_the_project_s_is_not_doubled_and_levels_are_obeyed(processes, observed):
    observed.chatter.enqueue(fails=True)
    observed.accept.enqueue()
    config = {
        "version": 1,
        "disable_existing_loggers": False,
        "handlers": {"console": {"class": "logging.StreamHandler"}},
        "loggers": {"tests": {"handlers": ["console"]}, "jobmaster.console": {"level": "WARNING"}},
    }
    output = processes.burst(LOGGING=config).output
    assert [output.count(words) for words in ("A line of the job's\n", "failed for good", "succeeded")] == [1, 1, 0]
