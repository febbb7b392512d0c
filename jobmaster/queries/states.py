"""The words that records hold for states and kinds, as people read them in the active language."""

from django.utils.translation import gettext_lazy as _

from jobmaster.models import Agent, Cluster, Job, Schedule

_WORDS = {
    **dict([*Job.Status.choices, *Schedule.Status.choices, *Cluster.Mode.choices, *Agent.Status.choices]),
    "quarantined": _("quarantined"),
    # Of a worker.
    "live": _("live"),
    "stopping": _("stopping"),
    "vanished": _("vanished"),
    # Of health.
    "ok": _("ok"),
    "degraded": _("degraded"),
    "down": _("down"),
    "database": _("database"),
    "coordinator": _("coordinator"),
    "workers": _("workers"),
    "cron": _("cron"),
    # In charts.
    "retried": _("retried"),
    "mean": _("mean"),
    "longest": _("longest"),
    # Of a log's line.
    "debug": _("debug"),
    "info": _("info"),
    "warning": _("warning"),
    "error": _("error"),
    "critical": _("critical"),
    # Of keys.
    "unique": _("unique"),
    "singleton": _("singleton"),
    "concurrency": _("concurrency"),
    "rate": _("rate"),
    "fair": _("fair"),
    "idempotency": _("idempotency"),
}


def in_words(state: str) -> str:
    """A newer agent may have one that is not known here."""
    return str(_WORDS.get(str(state).lower(), state))
