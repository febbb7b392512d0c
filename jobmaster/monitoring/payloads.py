"""A job's or a schedule's payload as it may be shown: plain JSON, with its secrets masked wherever they recur."""

import json
from typing import Any

from jobmaster import redaction
from jobmaster.models import Job, Schedule
from jobmaster.monitoring.reading import Data
from jobmaster.store import catalog


class Masking:
    def __init__(self, name: str, call: Job | Schedule) -> None:
        self._call = call
        self._names = catalog.find_or_assume(name).positional_names
        # A row that was forced in may hold anything.
        self._args = call.args if isinstance(call.args, list) else [call.args]
        named = dict(zip(self._names, self._args, strict=False))
        self._secrets = set(redaction.secrets_in([self._args, named, call.kwargs, call.metadata]))

    def call(self) -> Data:
        return {
            "args": self.value(redaction.masked_args(self._args, self._names)),
            "kwargs": self.value(self._call.kwargs),
            "metadata": self.value(self._call.metadata),
        }

    def value(self, value: Any) -> Any:
        return self._scrubbed(json.loads(json.dumps(redaction.masked(value), default=str)))

    def _scrubbed(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._scrubbed(key): self._scrubbed(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._scrubbed(item) for item in value]
        if isinstance(value, str):
            return redaction.scrub(value, self._secrets)
        return redaction.MASK if str(value) in self._secrets else value
