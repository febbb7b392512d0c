"""From the raw setting and the environment to `Settings`. Every error names its key."""

import dataclasses
import difflib
import re
from collections.abc import Iterator, Mapping
from typing import Any

from django.core.exceptions import ImproperlyConfigured

from jobmaster.conf import readers
from jobmaster.conf.rules import broken_rules
from jobmaster.conf.sections import ClusterSettings, Settings

PREFIX = "JOBMASTER_"
Path = tuple[str, ...]


def misconfigured(path: Path, cause: str, variable: str | None = None) -> ImproperlyConfigured:
    key = "JOBMASTER" + "".join(f"[{part!r}]" for part in path)
    return ImproperlyConfigured(f"{key} (set by {variable}): {cause}" if variable else f"{key}: {cause}")


def load(raw: object, environment: Mapping[str, str]) -> Settings:
    variables = {name: value for name, value in environment.items() if name.startswith(PREFIX)}
    given = _mapping(raw, ())
    top = _read_section(Settings, given, (), variables)
    clusters = _read_clusters(given.get("CLUSTERS"), top.get("default_cluster"), variables)
    # What Kubernetes injects has no double underscore after a section's name.
    for name in variables:
        if name.startswith(tuple(f"{PREFIX}{field.name.upper()}__" for field in dataclasses.fields(Settings))):
            raise ImproperlyConfigured(f"{name} names no jobmaster setting, or a cluster that is not in CLUSTERS.")
    loaded = Settings(**top, clusters=clusters)
    for path, cause in broken_rules(loaded):
        raise misconfigured(path, cause)
    return loaded


def _mapping(raw: object, path: Path) -> Mapping[str, Any]:
    if raw is not None and not isinstance(raw, Mapping):
        raise misconfigured(path, f"must be a dict, not {type(raw).__name__}")
    return raw or {}


def _read_section(kind: type, given: Mapping[str, Any], path: Path, variables: dict[str, str]) -> dict[str, Any]:
    """The section's given keys. The variables that it uses are taken out of `variables`."""
    fields = {field.name.upper(): field for field in dataclasses.fields(kind)}
    for key in given.keys() - fields.keys():
        close = difflib.get_close_matches(str(key).upper(), fields, n=1)
        raise misconfigured((*path, key), f"unknown key; did you mean {close[0]!r}?" if close else "unknown key")
    section = {}
    for key, field in fields.items():
        here = (*path, key)
        variable = PREFIX + "__".join(re.sub(r"[^A-Z0-9]", "_", part.upper()) for part in here)
        if inner := field.metadata.get("section"):
            section[field.name] = inner(**_read_section(inner, _mapping(given.get(key), here), here, variables))
        elif "read" in field.metadata and (variable in variables or key in given):
            source = variable if variable in variables else None
            try:
                section[field.name] = field.metadata["read"](variables.pop(variable) if source else given[key])
            except ValueError as error:
                raise misconfigured(here, str(error), source) from None
    return section


def _read_clusters(raw: object, default: str | None, variables: dict[str, str]) -> dict[str, dict[str, Any]]:
    given = _mapping(raw, ("CLUSTERS",))
    if given and default and default not in given:
        raise misconfigured(("DEFAULT_CLUSTER",), f"{default!r} is not in CLUSTERS")
    clusters = {}
    for name, keys in {default or "default": {}, **given}.items():
        path = ("CLUSTERS", name)
        try:
            clean = readers.name(name)
        except ValueError as error:
            raise misconfigured(path, f"the name {error}") from None
        clusters[clean] = _read_section(ClusterSettings, _mapping(keys, path), path, variables)
    return clusters


def import_callables(loaded: Settings) -> None:
    """Import what the settings name by dotted path, so that a wrong one stops start-up."""
    for path, dotted in _dotted_callables(loaded, ()):
        try:
            dotted.resolve()
        except ImportError as error:
            raise misconfigured(path, f"cannot import {dotted.path!r}: {error}") from error


def _dotted_callables(value: Any, path: Path) -> Iterator[tuple[Path, readers.DottedCallable]]:
    if isinstance(value, readers.DottedCallable):
        yield path, value
    elif isinstance(value, tuple):
        for item in value:
            yield from _dotted_callables(item, path)
    elif dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            yield from _dotted_callables(getattr(value, field.name), (*path, field.name.upper()))
