"""Both sides pass each answer through `shared`, so a field that is not marked neither leaves nor lands."""

from functools import cache
from typing import Annotated, Any, NotRequired, TypedDict, get_args, get_origin, is_typeddict

from msgspec import Meta

from jobmaster.agents.protocol import wire
from jobmaster.queries.records import Keys, Shared

_MOST_ITEMS = 10_000
_PLAIN: dict[object, Any] = {bool: bool, int: wire.Number, float: wire.Number, str: wire.Text, Any: wire.Json}
_MARKED: dict[object, Any] = {"id": wire.Id, "moment": wire.Moment, "word": wire.Word}
# mypy lets nobody call it with fields that are computed.
_new_record: Any = TypedDict


def shared(kind: type[wire.Message], record: object, *, payloads: bool = False) -> wire.Message:
    checked: wire.Message = wire.checked(_on_the_wire(kind, payloads), record)  # type: ignore[arg-type]
    return checked


@cache
def _on_the_wire(hint: Any, payloads: bool) -> Any:
    """The type of what may pass, with each value in its safe form."""
    if is_typeddict(hint):
        return _new_record(hint.__name__, _fields_on_the_wire(hint, payloads))
    if not (parts := get_args(hint)):
        return _PLAIN[hint]
    if not payloads and (mark := _mark(hint)) and mark.is_payload:
        return Annotated[Any, wire.Tidy(lambda value: mark.stand_in)]
    inner = _on_the_wire(parts[0], payloads)
    if get_origin(hint) is list:
        return Annotated[list[inner], Meta(max_length=_MOST_ITEMS)]  # type: ignore[valid-type]
    if get_origin(hint) is dict:
        return dict[inner, _on_the_wire(parts[1], payloads)]  # type: ignore[valid-type, misc]
    if get_origin(hint) is not Annotated:
        return inner | None
    if isinstance(parts[1], Keys):
        return _new_record("Keyed", dict.fromkeys(parts[1].names, get_args(inner)[1]))
    return _MARKED.get(parts[1], inner)


def _fields_on_the_wire(kind: Any, payloads: bool) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, declared in wire.fields_of(kind).items():
        hint = get_args(declared)[0] if get_origin(declared) is NotRequired else declared
        if (mark := _mark(hint)) and key in kind.__required_keys__:
            fields[key] = _on_the_wire(hint, payloads)
        elif mark and (payloads or not mark.is_payload):
            fields[key] = NotRequired[_on_the_wire(hint, payloads)]
    return fields


def _mark(hint: Any) -> Shared | None:
    return next((one for one in get_args(hint) if isinstance(one, Shared)), None)
