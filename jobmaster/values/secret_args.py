"""A call's secret arguments: encrypting them, reading them back, and knowing them in order to hide them.

The definition says what to encrypt. A stored value says itself that it is encrypted, so it is read back and hidden
whatever the definition has become since.
"""

import hashlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from django.views.debug import get_default_exception_reporter_filter

from jobmaster.exceptions import CannotDecrypt
from jobmaster.values import cipher, payload, redaction
from jobmaster.values.payload import Encrypted
from jobmaster.values.secret_names import looks_secret
from jobmaster.values.spec import JobSpec
from jobmaster.values.subclasses import EXACT_TYPES

Call = tuple[list[Any], dict[str, Any]]


def _with_secrets(
    spec: JobSpec, args: Sequence[Any], kwargs: Mapping[str, Any], change: Callable[[Any, str], Any]
) -> Call:
    return (
        [change(value, f"args[{at}]") if spec.is_secret_at(at) else value for at, value in enumerate(args)],
        {key: change(value, f"kwargs[{key!r:.50}]") if spec.is_secret(key) else value for key, value in kwargs.items()},
    )


def _with_encrypted(value: Any, change: Callable[[Encrypted], Any]) -> Any:
    if type(value) is dict:
        return {key: _with_encrypted(item, change) for key, item in value.items()}
    if type(value) is list:
        return [_with_encrypted(item, change) for item in value]
    return change(value) if isinstance(value, Encrypted) else value


def encrypted_in(value: Any) -> list[Encrypted]:
    found: list[Encrypted] = []
    _with_encrypted(value, found.append)
    return found


def decrypted(value: Any) -> Any:
    """A stored payload as its job gets it. Raises `CannotDecrypt`."""
    return _with_encrypted(value, lambda one: payload.loads(cipher.decrypt(one.token)))


def encrypted(spec: JobSpec, args: Sequence[Any], kwargs: Mapping[str, Any], *, schedule: str | None = None) -> Call:
    """What is encrypted already stays as it is, so firing a schedule takes no key.

    The same value gives the same token in one `schedule`, so that declaring or importing it again changes nothing.
    """

    def encrypt(value: Any, label: str) -> Encrypted:
        if isinstance(value, Encrypted):
            return value
        text = payload.dumps(value, label)
        if payload.ENCRYPTED in text:
            text = payload.dumps(decrypted(payload.loads(text)))
        return Encrypted(cipher.encrypt(text, schedule and f"{schedule} {label}"))

    return _with_secrets(spec, args, kwargs, encrypt)


def sealed(value: Any, secrets: Collection[str]) -> Any:
    """For a step's value, which its job needs back: all of it is encrypted if it quotes a secret."""
    return value if redaction.scrubbed(value, secrets) == value else Encrypted(cipher.encrypt(payload.dumps(value)))


def _is_current(one: Encrypted) -> bool:
    return cipher.key_id_of(one.token) == cipher.current_key_id()


def under_current_key(value: Any) -> Any:
    """Raises `CannotDecrypt`."""
    return _with_encrypted(
        value, lambda one: one if _is_current(one) else Encrypted(cipher.encrypt(cipher.decrypt(one.token)))
    )


def reencrypted(spec: JobSpec, args: Sequence[Any], kwargs: Mapping[str, Any], *, schedule: str | None = None) -> Call:
    """With every secret under the current key. Raises `CannotDecrypt`."""

    def open_old(value: Any, label: str) -> Any:
        return decrypted(value) if isinstance(value, Encrypted) and not _is_current(value) else value

    call = encrypted(spec, *_with_secrets(spec, args, kwargs, open_old), schedule=schedule)
    # Those of parameters that are secret no longer.
    args, kwargs = under_current_key(list(call))
    return list(args), dict(kwargs)


def call_form(spec: JobSpec, args: Sequence[Any], kwargs: Mapping[str, Any]) -> int:
    """Calls share it only if they need the same keys too, so a worker that lacks a key leaves just those alone."""
    form = spec.call_form(len(args), tuple(kwargs))
    if key_ids := {cipher.key_id_of(one.token) for one in encrypted_in([*args, *kwargs.values()])}:
        digest = hashlib.blake2b(ascii((form, sorted(key_ids))).encode(), digest_size=8)
        return int.from_bytes(digest.digest(), signed=True)
    return form


def masked(spec: JobSpec, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
    """Also those that were stored in plain text, before their parameter was secret."""
    args, kwargs = _with_secrets(spec, args, kwargs, lambda value, label: redaction.MASK)
    return redaction.masked_args(args, spec.positional_names), redaction.masked(kwargs)


def declared_secrets(spec: JobSpec, args: Sequence[Any], kwargs: Mapping[str, Any]) -> set[str]:
    """The spellings of a stored call's secret arguments and their defaults, as far as this process can read them."""
    values: list[Any] = []
    _with_secrets(spec, args, dict(_defaults(spec, args), **kwargs), lambda value, label: values.append(value))
    for one in encrypted_in([*args, *kwargs.values()]):
        with suppress(CannotDecrypt):
            values.append(decrypted(one))
    return set(redaction.everything_in(values))


def secrets_of(spec: JobSpec, args: Any, kwargs: Any, metadata: Any) -> set[str]:
    """Those, and the spellings of what has a secret-looking name. A row that was forced in may hold anything."""
    args = args if isinstance(args, list) else [args]
    keywords = kwargs if isinstance(kwargs, dict) else {}
    named = dict(_defaults(spec, args), **keywords) | dict(zip(spec.positional_names, args, strict=False))
    return declared_secrets(spec, args, keywords) | set(redaction.secrets_in([named, args, kwargs, metadata]))


def secrets_in_stored(spec: JobSpec, args: str, kwargs: str, metadata: str) -> set[str]:
    """The same from JSON text. Each job that logs a line asks, and most can be seen at a glance to have none."""
    if metadata == "{}" and "{" not in args and kwargs.rfind("{") == 0:
        keywords = () if kwargs == "{}" else tuple(payload.loads(kwargs))
        if _are_ordinary(spec, keywords, get_default_exception_reporter_filter().hidden_settings):
            return set()
    return secrets_of(spec, *map(payload.loads, (args, kwargs, metadata)))


def may_have_secrets(spec: JobSpec) -> bool:
    """Whether a call can have a secret that no key in its JSON gives away."""
    return not _are_ordinary(spec, (), get_default_exception_reporter_filter().hidden_settings)


@lru_cache(maxsize=1024)
def _are_ordinary(spec: JobSpec, keywords: tuple[str, ...], _hidden_settings: object) -> bool:
    """Whether a call with these keywords, and with no dict among its values, can have no secret."""
    has_nested_default = any(isinstance(default, dict | list | tuple) for _, default in _defaults(spec, ()))
    return not (
        spec.secret_args or has_nested_default or any(map(looks_secret, (*spec.signature.parameters, *keywords)))
    )


def _defaults(spec: JobSpec, args: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    given = spec.positional_names[: len(args)]
    for name, parameter in spec.signature.parameters.items():
        if name not in given and type(parameter.default) in EXACT_TYPES:
            yield name, parameter.default
