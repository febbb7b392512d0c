"""From options and arguments to the columns of a new job. Every check is made here, before any job is written."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from django.utils import timezone

from jobmaster.exceptions import InvalidOption, InvalidPayload
from jobmaster.models import Job
from jobmaster.signals import before_enqueue
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db.job_columns import Columns
from jobmaster.store.db.notifications import Hint, Topic
from jobmaster.values import bounds, payload, redaction, secret_args
from jobmaster.values.options import Options, clean_job_options, columns_of, refuse_endless_hold, templates_in
from jobmaster.values.priority import Priority
from jobmaster.values.spec import JobSpec
from jobmaster.values.text import one_line
from jobmaster.values.turns import turn_of

NO_DELAY = timedelta(0)
_TAKING_TURNS = ("concurrency_limit", "rate_limit", "fair_key")
# A shorter secret may well be in a key by chance.
_NO_COINCIDENCE = 12


def waiting_status(cluster: ClusterConfig, due_in: timedelta) -> str:
    """Where a job waits when nothing blocks it. A migrating cluster holds it, to be forwarded."""
    is_held = cluster.is_migrating or due_in > cluster.transient_threshold
    return (Job.Status.HELD if is_held else Job.Status.QUEUED).value


def hint_for(cluster: ClusterConfig, lane: str, priority: int, due_in: timedelta, *, is_keyed: bool) -> Hint:
    if cluster.is_migrating:
        return Hint(Topic.HOUSEKEEPING)
    return (
        Hint(Topic.KEYED if is_keyed else Topic.DUE, lane, int(priority)) if due_in <= NO_DELAY else Hint(Topic.BUCKETS)
    )


def announced(name: str, options: Options) -> Options:
    """The options, with what the receivers of `before_enqueue` have added to the metadata."""
    if not before_enqueue.has_listeners(Job):
        return options
    metadata = payload.loads(payload.json_text(options.get("metadata", {})))
    before_enqueue.send(Job, name=name, metadata=metadata)
    return options | clean_job_options({"metadata": metadata})


def _after(run_after: datetime | timedelta, seconds: float) -> datetime | timedelta:
    """In UTC, since a zone's clocks may change in between."""
    return (run_after.astimezone(UTC) if isinstance(run_after, datetime) else run_after) + timedelta(seconds=seconds)


def _checked(what: str, text: str) -> str:
    if not 0 < len(text := one_line(text)) <= bounds.KEY_LENGTH:
        raise InvalidPayload(f"{what} must be 1 to {bounds.KEY_LENGTH} characters long, not {len(text)}")
    return text


class Recipe:
    """What the jobs of one call share, and how to make the rest from each one's arguments."""

    def __init__(self, spec: JobSpec, options: Options, cluster: ClusterConfig) -> None:
        refuse_endless_hold(options)
        spec.require_database(cluster.name, cluster.database)
        self.spec = spec
        self.cluster = cluster
        run_after = options.get("run_after", NO_DELAY)
        # This host's clock only chooses between held and queued. The database's decides when the job runs.
        self.due_in = run_after - timezone.now() if isinstance(run_after, datetime) else run_after
        self.shared: Columns = {
            "cluster": cluster.name,
            "name": spec.name,
            "metadata": "{}",
            "status": waiting_status(cluster, self.due_in),
            "lane": "default",
            "priority": Priority.MEDIUM.value,
            "run_after": run_after,
            "timeout": cluster.default_timeout,
            "max_retries": cluster.default_max_retries,
        } | columns_of(options)
        if expires := options.get("expires"):
            self.shared["expires_at"] = expires if isinstance(expires, datetime) else _after(run_after, expires)
        for limit, key in (("concurrency_limit", "concurrency_key"), ("rate_limit", "rate_key")):
            if limit in options:
                self.shared[key] = spec.name
            elif key in options:
                raise InvalidOption(f"{key}: there is no {limit} for it to be the key of")
        self._templates = templates_in(options)
        if self._templates:
            spec.check_keys(options)
        self.is_idempotent = "idempotency_key" in options
        self._is_keyed = not options.keys().isdisjoint(_TAKING_TURNS)

    @property
    def hint(self) -> Hint:
        return hint_for(
            self.cluster, self.shared["lane"], self.shared["priority"], self.due_in, is_keyed=self._is_keyed
        )

    def row(self, job_id: int, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Columns:
        if self.spec.secret_args:
            self._refuse_secrets_in_keys(args, kwargs)
            args, kwargs = secret_args.encrypted(self.spec, args, kwargs)
        row: Columns = {
            "id": f"{job_id:032x}",
            "args": payload.dumps(args, "args") if args else "[]",
            "kwargs": payload.dumps(kwargs, "kwargs") if kwargs else "{}",
            "call_form": self.spec.call_form(len(args), tuple(kwargs)),
        }
        text = row["args"] + row["kwargs"] + self.shared["metadata"]
        if payload.ENCRYPTED in text:
            row["call_form"] = secret_args.call_form(
                self.spec, payload.loads(row["args"]), payload.loads(row["kwargs"])
            )
        payload.check_size(text, self.cluster.max_message_bytes, "the arguments and metadata")
        if self._templates:
            row |= self._keys_and_tags(args, kwargs)
        if self._is_keyed:
            row["turn"] = turn_of(self.shared | row)
        return row

    def _keys_and_tags(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Columns:
        columns, tags = {}, []
        for name, template in self._templates:
            text = self.spec.fill_key(name, template, args, kwargs, self.shared["metadata"])
            if name == "tags":
                tags.append(_checked("tags: a tag", text.strip()))
            else:
                columns[name] = _checked(f"{name}: a key", text)
        return columns | {"tag_list": payload.json_text(list(dict.fromkeys(tags)))} if tags else columns

    def _refuse_secrets_in_keys(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """A call may have written a secret into its key, where a template could not name it."""
        for name, template in self._templates:
            if (name, template) not in templates_in(self.spec.options):
                call = payload.loads(payload.dumps(args, "args")), payload.loads(payload.dumps(kwargs, "kwargs"))
                secrets = [one for one in secret_args.declared_secrets(self.spec, *call) if len(one) >= _NO_COINCIDENCE]
                if redaction.quotes(template, secrets):
                    raise InvalidOption(f"{name}: is stored in plain text, so it cannot quote a secret argument")
