"""A task's message, as it came from Celery and as a job's envelope keeps it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from celery.utils.time import maybe_make_aware
from kombu import compression, serialization
from kombu.utils import json

from jobmaster.exceptions import PayloadTooLarge
from jobmaster.values import cipher

# Of a message, and of a stored result.
MOST_BYTES = 64 * 2**20

# The arguments, the keywords, and the rest of the canvas.
Body = tuple[Any, dict[str, Any], dict[str, Any]]
# Content types. None stands for all.
Accepted = set[str] | None


def accepted_by(app: Any) -> Accepted:
    accepted: Accepted = serialization.prepare_accept_content(app.conf.accept_content)
    return accepted


@dataclass
class Message:
    headers: dict[str, Any]
    properties: dict[str, Any]
    delivery: dict[str, Any]
    content_type: str
    content_encoding: str
    body: str | bytes
    # The job's arguments are no copy of the body's.
    is_opaque: bool = False

    @property
    def name(self) -> str:
        return str(self.headers["task"])

    @property
    def task_id(self) -> str:
        return str(self.headers["id"])

    def moment(self, header: str, app: Any) -> datetime | None:
        text = self.headers.get(header)
        return maybe_make_aware(datetime.fromisoformat(text), app.timezone) if text else None

    def decode(self, accept: Accepted) -> Body:
        """Raises ContentDisallowed unless its type is accepted."""
        body = self.body
        if method := self.headers.get("compression"):
            body = compression.decompress(body, method)
        args, kwargs, canvas = serialization.loads(body, self.content_type, self.content_encoding, accept=accept)
        return args, kwargs, canvas or {}

    def to_envelope(self, *, encrypted: bool = False) -> str:
        if (size := len(self.body)) > MOST_BYTES:
            raise PayloadTooLarge(f"The message of {self.name} takes {size} bytes, and the most is {MOST_BYTES}.")
        text: str = json.dumps(vars(self), separators=(",", ":"))
        return cipher.encrypt(text) if encrypted else text

    @classmethod
    def from_envelope(cls, text: str) -> "Message":
        return cls(**json.loads(text if text.startswith("{") else cipher.decrypt(text)))
