"""A page of jobs, each with a glimpse of its arguments."""

import json
from collections.abc import Sequence
from functools import cache
from typing import NotRequired

from django.db.models import TextField
from django.db.models.functions import Cast, Length
from django.utils.translation import gettext as _

from jobmaster.exceptions import InvalidOption
from jobmaster.models import Job
from jobmaster.queries import jobs, wording
from jobmaster.queries.jobs import JobSummary
from jobmaster.queries.payloads import Masking
from jobmaster.queries.reading import Count
from jobmaster.queries.records import Public, Word
from jobmaster.queries.scanning import Paged
from jobmaster.queries.selection import JobFilter, Selection
from jobmaster.store.cluster import catalog
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db.transactions import table

# A call must be masked whole before it is cut short, so a larger one is not read for a list.
_LARGEST_CALL = 20_000
_VALUE_LENGTH, _CALL_LENGTH = 60, 200


class Findings(Paged):
    # On a filtered list, if it is known.
    count: NotRequired[Public[Count]]
    # What the search was taken for: "id", "tag", "name", "words" or, if no payload was searched, "public_words".
    searched_as: NotRequired[Public[Word]]


class JobPage(Findings):
    jobs: list[JobSummary]


def listing(
    cluster: ClusterConfig,
    wanted: JobFilter,
    *,
    take: int = 50,
    cursor: str | None = None,
    patient: bool = False,
    trusts_tag: bool = False,
) -> JobPage:
    """`trusts_tag` is for a tag that the project has chosen, and that so cannot be the asker's guess."""
    if wanted.tag and not (wanted.payloads or trusts_tag):
        raise InvalidOption(_("Finding jobs by a tag takes leave to see payloads."))
    selection = Selection(cluster, wanted)
    found, paged = selection.find(take, cursor, patient=patient)
    page: JobPage = {"cursor": paged["cursor"], "jobs": summaries(found, payloads=wanted.payloads)}
    if "reached" in paged:
        page["reached"] = paged["reached"]
    if wanted.is_narrowed:
        count = selection.count() if (cursor or paged["cursor"]) and "reached" not in paged else None
        if count or not cursor:
            page["count"] = count or {"count": len(found), "capped": bool(paged["cursor"])}
    if wanted.search.strip():
        search, words = selection.search, "words" if wanted.payloads else "public_words"
        page["searched_as"] = "id" if search.id else "tag" if search.tag else "name" if search.names else words
    return page


def summaries(found: Sequence[Job], *, payloads: bool) -> list[JobSummary]:
    """The jobs are of one database."""
    brief = [jobs.summary(job, payloads=payloads) for job in found]
    if payloads and found:
        args, kwargs, metadata = (Length(Cast(name, TextField())) for name in ("args", "kwargs", "metadata"))
        rows = table(Job, str(found[0]._state.db)).filter(pk__in=[job.pk for job in found])
        rows = rows.alias(size=args + kwargs + metadata).filter(size__lte=_LARGEST_CALL)
        spec = cache(catalog.find_or_assume)
        calls = {job.pk: Masking(job.name, job, spec) for job in rows.only("name", "args", "kwargs", "metadata")}
        for job, summary in zip(found, brief, strict=True):
            summary["call"] = _glimpse(calls[job.pk]) if job.pk in calls else _("(large arguments)")
    return brief


def _glimpse(masking: Masking) -> str:
    shown = ((name, json.dumps(value, ensure_ascii=False)) for name, value in masking.arguments())
    parts = (f"{name}{'=' * bool(name)}{wording.cut(value, _VALUE_LENGTH)}" for name, value in shown)
    return wording.cut(", ".join(parts), _CALL_LENGTH)
