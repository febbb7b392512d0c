"""The marks on the fields of records. A record is a TypedDict of plain JSON, declared beside the query that makes it.

A field passes between an agent and its hub only if it is marked `Public` or `Payload`. A new one must be `NotRequired`
as well, since an older agent does not send it.
"""

from dataclasses import dataclass
from typing import Annotated, TypeVar

_T = TypeVar("_T")

NOT_SHARED = "The cause is not shown, since it may quote a payload."


@dataclass(frozen=True)
class Shared:
    is_payload: bool
    # While payloads are withheld, this replaces the value of a required field. Any other field is left out.
    stand_in: str | None = None


@dataclass(frozen=True)
class Keys:
    """On a dict: the only keys that it has."""

    names: tuple[str, ...]


Public = Annotated[_T, Shared(is_payload=False)]
Payload = Annotated[_T, Shared(is_payload=True)]

Id = Annotated[str, "id"]
Moment = Annotated[str, "moment"]
# A status or the like, which pages use as a CSS class.
Word = Annotated[str, "word"]
