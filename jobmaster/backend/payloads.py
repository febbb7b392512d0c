"""A task's arguments and return value, by Django's rules."""

from collections.abc import Mapping
from typing import Any

from jobmaster.backend.framework import normalize_json
from jobmaster.exceptions import InvalidPayload
from jobmaster.values import payload
from jobmaster.values.subclasses import WouldLoseData, as_base_type


def normalized(value: object, label: str) -> Any:
    """Django flattens any subclass without a word, so those that would lose data are refused first."""
    _refuse_loss(value, label)
    return normalize_json(value)


def _refuse_loss(value: object, label: str) -> None:
    try:
        value = payload.as_dict(value, label) if isinstance(value, Mapping) else as_base_type(value)
    except WouldLoseData as loss:
        raise InvalidPayload(f"{label} {loss}") from None
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            _refuse_loss(item, f"{label}[{key!r:.50}]")
