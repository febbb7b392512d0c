"""The option `secret_args`. A name that matched nothing would leave a secret in plain text, so each must match."""

import inspect
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

from jobmaster.api.signatures import signature_of
from jobmaster.exceptions import InvalidOption
from jobmaster.values import cipher
from jobmaster.values.spec import EVERY_POSITION, MAYBE_SUPPLIED


def clean_secret_args(given: object, job_name: str, func: Callable[..., Any], signature: Signature) -> list[str]:
    listed = given.replace(",", " ").split() if isinstance(given, str) else given
    if not isinstance(listed, list | tuple | set | frozenset) or not all(isinstance(name, str) for name in listed):
        raise InvalidOption("secret_args: must be a list of the names of parameters")
    innermost = signature_of(inspect.unwrap(func))
    own, inner = _variadic(signature), _variadic(innermost)
    # A decorator may have other names for *args and **kwargs.
    renamed = {name: own[kind] for kind, name in inner.items() if kind in own}
    names = {renamed.get(name.strip(), name.strip()) for name in listed}
    for name in sorted(names - signature.parameters.keys()):
        if Parameter.VAR_KEYWORD not in own.keys() & inner.keys() or name in innermost.parameters or "*" in name:
            known = ", ".join(signature.parameters) or "none"
            raise InvalidOption(f"secret_args: {job_name} is not enqueued with {name!r}; its parameters are: {known}")
    if names and not cipher.is_installed():
        raise cipher.NoCryptography(f"secret_args: {job_name}")
    may_shift = Parameter.VAR_POSITIONAL in own.keys() - inner.keys() or any(
        parameter.default is MAYBE_SUPPLIED for parameter in signature.parameters.values()
    )
    if may_shift and any(p.name in names and p.kind <= Parameter.VAR_POSITIONAL for p in signature.parameters.values()):
        # A decorator may add or take arguments, so any position could be a secret's.
        names.add(EVERY_POSITION)
    return sorted(names)


def _variadic(signature: Signature) -> dict[object, str]:
    kinds = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    return {parameter.kind: name for name, parameter in signature.parameters.items() if parameter.kind in kinds}
