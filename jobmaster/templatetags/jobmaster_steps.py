"""A job's timeline, on which its attempts, steps and signals are mixed."""

from datetime import datetime
from typing import Any

from django import template

from jobmaster.queries import steps
from jobmaster.queries.job_detail import JobDetail

register = template.Library()
register.filter("jm_step", steps.in_words)


@register.filter
def jm_events(job: JobDetail) -> list[dict[str, Any]]:
    """In order. Each has its moment as `at`, and one of `failure`, `step`, `signal` and `start`."""
    events: list[dict[str, Any]] = [{"at": one["finished_at"], "failure": one} for one in job["failures"]]
    events += [{"at": one["finished_at"] or one["started_at"], "step": one} for one in job.get("steps", ())]
    events += [{"at": one["sent_at"], "signal": one} for one in job.get("signals", ())]
    if job["status"] in ("running", "succeeded") and job["started_at"]:
        events.append({"at": job["started_at"], "start": True})
    events.sort(key=lambda event: datetime.fromisoformat(event["at"]))
    for number, event in enumerate(events):
        event["is_resumed"] = "start" in event and any("step" in earlier for earlier in events[:number])
    return events


@register.filter
def jm_step_values(job: JobDetail) -> list[tuple[str, Any]]:
    pairs = [(one["name"], one.get("result")) for one in job.get("steps", ())]
    pairs += [(one["name"], one.get("value")) for one in job.get("signals", ())]
    return [(name, value) for name, value in pairs if value is not None]
