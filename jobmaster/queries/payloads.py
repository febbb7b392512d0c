"""A job's or a schedule's payload as it may be shown: plain JSON, with its secrets masked wherever they recur."""

import json
from collections.abc import Callable
from itertools import chain, repeat
from typing import Any, TypedDict

from jobmaster.models import Job, Schedule
from jobmaster.queries.records import Payload
from jobmaster.store.cluster import catalog
from jobmaster.values import redaction, secret_args
from jobmaster.values.spec import JobSpec


class Call(TypedDict, total=False):
    args: Payload[Any]
    kwargs: Payload[Any]
    metadata: Payload[Any]


class Masking:
    def __init__(
        self, name: str, call: Job | Schedule, find: Callable[[str], JobSpec] = catalog.find_or_assume
    ) -> None:
        self._call = call
        self._spec = find(name)
        self.secrets = secret_args.secrets_of(self._spec, call.args, call.kwargs, call.metadata)

    def editable(self) -> dict[str, Any]:
        """Its arguments and metadata, with dates and the like still what they are."""
        # A row that was forced in may hold anything.
        call, is_dict = self._call, isinstance(self._call.kwargs, dict)
        args = call.args if isinstance(call.args, list) else [call.args]
        args, kwargs = secret_args.masked(self._spec, args, call.kwargs if is_dict else {})
        given = {"args": args, "kwargs": kwargs if is_dict else call.kwargs, "metadata": call.metadata}
        return {name: self._hidden(value) for name, value in given.items()}

    def call(self) -> Call:
        call: Call = _plain(self.editable())
        return call

    def arguments(self) -> list[tuple[str, Any]]:
        """Each with its parameter's name, or with "" if that is not known."""
        call = self.call()
        keywords = call["kwargs"].items() if isinstance(call["kwargs"], dict) else [("", call["kwargs"])]
        return [*zip(chain(self._spec.positional_names, repeat("")), call["args"], strict=False), *keywords]

    def value(self, value: Any) -> Any:
        return _plain(self._hidden(value))

    def progress(self, progress: dict[str, Any] | None) -> Any:
        return redaction.scrubbed_progress(progress, self.secrets)

    def _hidden(self, value: Any) -> Any:
        return redaction.scrubbed(redaction.masked(value), self.secrets)


def _plain(value: Any) -> Any:
    return json.loads(json.dumps(value, default=str))
