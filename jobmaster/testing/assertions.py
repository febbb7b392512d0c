"""Assertions on the jobs that wait to run."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from jobmaster.api import registry
from jobmaster.api.definitions import JobDefinition
from jobmaster.models import Job
from jobmaster.store.cluster import catalog, clusters
from jobmaster.store.db.transactions import table
from jobmaster.testing.transactions import is_open_to_the_test
from jobmaster.values import payload, secret_args
from jobmaster.values.options import clean_tags
from jobmaster.values.priority import Priority
from jobmaster.values.spec import JobSpec

# Tracebacks end at the caller's line, under unittest and under pytest.
__unittest = __tracebackhide__ = True
_MOST_SHOWN = 10


class _DjangoTask(Protocol):
    @property
    def module_path(self) -> str: ...


Named: TypeAlias = "registry.Definition | _DjangoTask | str"


def enqueued(
    job: "Named | None" = None,
    *,
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    tags: Collection[str] = (),
    **fields: Any,
) -> list[Job]:
    """The waiting jobs that match, oldest first.

    Only the arguments and tags given are compared, and arguments whether passed by position or by name. `fields` are
    lookups on `Job`.
    """
    spec = None if job is None else _spec_of(job)
    stored_args, stored_kwargs = payload.loads(payload.dumps([list(args or ()), dict(kwargs or {})]))
    if spec:
        try:
            spec.signature.bind_partial(*stored_args, **stored_kwargs)
        except TypeError as error:
            # Otherwise a misspelt name would satisfy assert_not_enqueued() for ever.
            raise TypeError(f"No call of {spec.name} can match: {error}") from None
        fields["name"] = spec.name
    if "priority" in fields:
        fields["priority"] = Priority.parse(fields["priority"])
    found: list[Job] = []
    for db in filter(is_open_to_the_test, clusters.databases()):
        waiting = table(Job, db).filter(status__in=Job.WAITING).filter(**fields)
        found += [one for one in waiting if set(clean_tags(tags)) <= set(one.tags)]
    wanted = _by_name(spec, stored_args, stored_kwargs)
    return sorted((one for one in found if _has(_by_name(spec, one.args, one.kwargs), wanted)), key=lambda one: one.pk)


def _spec_of(job: Named) -> JobSpec:
    if isinstance(job, JobDefinition):
        return job.spec
    name = getattr(job, "module_path", job)
    if not isinstance(name, str):
        raise TypeError(f"{job!r:.80} is not a job, a task or the name of one.")
    return catalog.find(name)


def _by_name(spec: JobSpec | None, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str | int, Any]:
    names = spec.positional_names if spec else []
    positional: dict[str | int, Any] = {names[i] if i < len(names) else i: arg for i, arg in enumerate(args)}
    return positional | dict(kwargs)


def _has(arguments: Mapping[str | int, Any], wanted: Mapping[str | int, Any]) -> bool:
    decrypted = secret_args.decrypted
    return all(name in arguments and decrypted(arguments[name]) == decrypted(value) for name, value in wanted.items())


def assert_enqueued(job: Named, *, count: int = 1, **match: Any) -> list[Job]:
    """Exactly `count` waiting jobs match, as for `enqueued`. Returns them."""
    found = enqueued(job, **match)
    if len(found) != count:
        wanted = "".join(f", {name}={value!r}" for name, value in match.items())
        shown = found if len(found) > count else enqueued(job) or enqueued()
        raise AssertionError(
            f"Expected {count} waiting job(s) like ({_spec_of(job).name}{wanted}), found {len(found)}.\n"
            + _describe(shown, [name.partition("__")[0] for name in match])
        )
    return found


def assert_not_enqueued(job: Named, **match: Any) -> None:
    assert_enqueued(job, count=0, **match)


def _describe(jobs: list[Job], fields: list[str]) -> str:
    if not jobs:
        return "No job is waiting."
    lines = ["Waiting:"]
    for job in jobs[:_MOST_SHOWN]:
        arguments = [*map(repr, job.args), *(f"{name}={value!r}" for name, value in job.kwargs.items())]
        details = "".join(f" {name}={_shown(job, name)!r}" for name in fields if name not in ("args", "kwargs"))
        lines.append(f"  {job.name}({', '.join(arguments)}){details}")
    return "\n".join(lines + [f"  and {len(jobs) - _MOST_SHOWN} more"] * (len(jobs) > _MOST_SHOWN))


def _shown(job: Job, field: str) -> object:
    return Priority(job.priority).name.lower() if field == "priority" else getattr(job, field)
