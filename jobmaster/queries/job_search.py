"""What a search means for jobs: an id, a tag or a name, which indexes serve, or terms to look for in each job.

A job is judged as its page would show it, so no secret matches. The database only passes over jobs that cannot match.
It never passes over one that may hold a secret, or the time that a search takes would tell whether a guess was right.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any
from uuid import UUID

from django.db.models import Q, QuerySet, TextField
from django.db.models.functions import Cast, Concat
from django.views.debug import get_default_exception_reporter_filter

from jobmaster.models import Job
from jobmaster.queries import jobs, terms
from jobmaster.queries.payloads import Masking
from jobmaster.queries.reading import COUNT_CAP
from jobmaster.queries.terms import Term
from jobmaster.store.cluster import catalog, folding
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db.transactions import BATCH, table
from jobmaster.values import payload, secret_args
from jobmaster.values.text import one_line

PAYLOAD_FIELDS = ("args", "kwargs", "metadata", "tag_list")
_SHORT_ID = re.compile(r"[0-9a-f]{8,12}", re.IGNORECASE)


@dataclass(frozen=True)
class Search:
    id: UUID | None = None
    tag: str = ""
    names: tuple[str, ...] = ()
    terms: tuple[Term, ...] = ()


def understand(cluster: ClusterConfig, text: str, *, payloads: bool) -> Search:
    """Quotes keep a word from being taken for a tag or a name. Tags are payload."""
    if not (found := terms.parse(text)):
        return Search()
    everything = table(Job, cluster.database)
    if len(found) == 1 and (pk := _as_id(found[0])) and everything.filter(pk=pk).exists():
        return Search(id=pk)
    if len(found) == 1 and (pk := _by_reference(cluster, found[0])):
        return Search(id=pk)
    # A bare word or number may be a tag by chance, and would then hide the jobs that have it elsewhere.
    tags: dict[str, list[Term]] = {one_line(text.strip()): []}
    tags |= {t.text: [o for o in found if o != t] for t in found if not t.is_quoted}
    for tag, others in tags.items():
        if payloads and not tag.isdigit() and (":" in tag or not others) and is_tag(cluster, tag):
            return Search(tag=tag, terms=tuple(others))
    word = found[0]
    if len(found) == 1 and not (word.is_quoted or word.name or word.text.isdigit()):
        counted = folding.rows(cluster, folding.ALL_TIME).values_list("name", flat=True)[:COUNT_CAP]
        if names := sorted(name for name in {*catalog.names(), *counted} if word.text.casefold() in name.casefold()):
            return Search(names=tuple(names[:BATCH]))
    return Search(terms=tuple(found))


def is_tag(cluster: ClusterConfig, text: str) -> bool:
    """Not if it would be masked: a tag may have been made from an argument that only looks secret."""
    newest = jobs.tagged(cluster, text).only("name", *PAYLOAD_FIELDS).first()
    return newest is not None and Masking(newest.name, newest).value(text) == text


def _by_reference(cluster: ClusterConfig, term: Term) -> UUID | None:
    """The newest job with this id in another library."""
    if term.name or term.is_quoted or term.text.isdigit():
        return None
    carriers = table(Job, cluster.database).filter(reference=term.text, cluster=cluster.name)
    return max(carriers.values_list("pk", flat=True)[:BATCH], default=None)


def _as_id(term: Term) -> UUID | None:
    with suppress(ValueError):
        return None if term.name else UUID(term.text)
    return None


class Judge:
    """Whether jobs have all of some terms. Without `payloads` it looks only at their ids, names and statuses."""

    def __init__(self, wanted: tuple[Term, ...], *, payloads: bool) -> None:
        self._terms, self._payloads = wanted, payloads
        self._spec = cache(catalog.find_or_assume)

    def candidates(self, rows: QuerySet[Job]) -> QuerySet[Job]:
        if not self._payloads:
            return rows.filter(*map(_may_be_outside, self._terms))
        specs = jobs.known()
        secretive = Q(name__in=[spec.name for spec in specs if secret_args.may_have_secrets(spec)])
        words = re.findall(r"[A-Za-z]{2,}", get_default_exception_reporter_filter().hidden_settings.pattern)
        secret = rf'({"|".join(words)})[^"]*":|{payload.ENCRYPTED}'
        rows = rows.alias(payloads=Concat(*(Cast(name, TextField()) for name in PAYLOAD_FIELDS)))
        for term in self._terms:
            # The names of positional arguments are not stored.
            named = [spec.name for spec in specs if any(map(term.pattern.search, spec.positional_names))]
            inside = term.may_be_in("error") | Q(payloads__iregex=f"{term.clue}|{secret}") if term.clue else Q()
            rows = rows.filter(inside and inside | secretive | Q(name__in=named) | _may_be_outside(term))
        return rows

    def accepts(self, job: Job) -> bool:
        missing = [term for term in self._terms if not _is_outside(term, job)]
        if not missing or not self._payloads:
            return not missing
        masking = Masking(job.name, job, self._spec)
        leaves = list(_leaves("", [*masking.arguments(), ("", masking.value([job.metadata, job.error, job.tags]))]))
        pairs = {(name.lower(), value.lower()) for name, value in leaves}
        text = "\0".join(part for leaf in leaves for part in leaf)
        return all(term.pair in pairs or term.pattern.search(text) for term in missing)


def _may_be_outside(term: Term) -> Q:
    condition = term.may_be_in("name")
    if pk := _as_id(term):
        condition |= Q(pk=pk)
    if _SHORT_ID.fullmatch(term.text):
        condition |= Q(pk__endswith=term.text.lower())
    return condition | Q(status=term.text.lower()) if term.text.lower() in Job.Status.values else condition


def _is_outside(term: Term, job: Job) -> bool:
    word = "" if term.name else term.text.lower()
    is_its_id = _as_id(term) == job.pk or (_SHORT_ID.fullmatch(word) and job.pk.hex.endswith(word))
    return bool(is_its_id or word == job.status or term.pattern.search(job.name))


def _leaves(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """Each plain value as text, with the name that it stands under. A tuple is a name and a value."""
    if isinstance(value, tuple):
        yield from _leaves(*value)
    elif value and isinstance(value, dict | list):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _leaves(name, item)
    else:
        yield name, value if isinstance(value, str) else json.dumps(value)
