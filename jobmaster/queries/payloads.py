"""A job's or a schedule's payload as it may be shown: plain JSON, with its secrets masked wherever they recur."""

import json
from typing import Any, TypedDict

from jobmaster.models import Job, Schedule
from jobmaster.queries.records import Payload
from jobmaster.store.cluster import catalog
from jobmaster.values import redaction


class Call(TypedDict, total=False):
    args: Payload[Any]
    kwargs: Payload[Any]
    metadata: Payload[Any]


class Masking:
    def __init__(self, name: str, call: Job | Schedule) -> None:
        self._call = call
        self._names = catalog.find_or_assume(name).positional_names
        # A row that was forced in may hold anything.
        self._args = call.args if isinstance(call.args, list) else [call.args]
        named = dict(zip(self._names, self._args, strict=False))
        self.secrets = set(redaction.secrets_in([self._args, named, call.kwargs, call.metadata]))

    def editable(self) -> dict[str, Any]:
        """Its arguments and metadata, with dates and the like still what they are."""
        args = redaction.masked_args(self._args, self._names)
        given = {"args": args, "kwargs": self._call.kwargs, "metadata": self._call.metadata}
        return {name: self._scrubbed(redaction.masked(value)) for name, value in given.items()}

    def call(self) -> Call:
        call: Call = _plain(self.editable())
        return call

    def value(self, value: Any) -> Any:
        return _plain(self._scrubbed(redaction.masked(value)))

    def _scrubbed(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._scrubbed(key): self._scrubbed(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._scrubbed(item) for item in value]
        if isinstance(value, str):
            return redaction.scrub(value, self.secrets)
        return redaction.MASK if str(value) in self.secrets else value


def _plain(value: Any) -> Any:
    return json.loads(json.dumps(value, default=str))
