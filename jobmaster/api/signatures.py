"""Which calls a function accepts, under whatever decorators it has.

`inspect.signature` looks through `functools.wraps` to the innermost function, but a wrapper may take arguments of its
own or supply some. Only its source tells. Where that is not plain, the signature is loose: it refuses no call, and
still names the positional arguments, for keys and for masking.
"""

import ast
import functools
import inspect
import sys
from collections.abc import Callable, Iterable
from inspect import Parameter, Signature
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from jobmaster.values.spec import ANY_ARGUMENTS, MAYBE_SUPPLIED

if sys.version_info >= (3, 14):
    from annotationlib import Format

    # An annotation may name what is imported only for a type checker.
    _inspect = functools.partial(inspect.signature, annotation_format=Format.FORWARDREF)
else:
    _inspect = inspect.signature

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class _InnerCall(NamedTuple):
    """What a wrapper passes beside its `*args` and `**kwargs`, and whether it passes those on untouched."""

    positional: int
    keywords: frozenset[str]
    is_plain: bool


def signature_of(func: Callable[..., Any]) -> Signature:
    wrapped = getattr(func, "__wrapped__", None)
    # wraps() copies attributes, so a declared signature is the wrapper's own only if it is a different one.
    declared = getattr(func, "__signature__", None)
    if wrapped is None or (declared is not None and declared is not getattr(wrapped, "__signature__", None)):
        return _inspect(func)
    if isinstance(func, functools.partial):
        return _inspect(func, follow_wrapped=False)
    if not isinstance(func, FunctionType):
        parameters = list(signature_of(wrapped).parameters.values())
        return _loose(parameters[1:] if inspect.ismethod(func) else parameters)
    bare = FunctionType(func.__code__, func.__globals__, None, func.__defaults__, func.__closure__)
    bare.__kwdefaults__ = func.__kwdefaults__
    own = _inspect(bare)
    if not any(parameter.kind in _VARIADIC for parameter in own.parameters.values()):
        return own
    call = _read_call(func.__code__, _names_for(wrapped, func))
    parameters = _combined(own, signature_of(wrapped), call)
    try:
        return Signature(parameters) if call.is_plain else _loose(parameters)
    except ValueError:
        # No `def` could say it, as when a required parameter follows an optional one.
        return _loose(parameters)


def _names_for(wrapped: object, wrapper: FunctionType) -> frozenset[str]:
    names = set()
    for name, cell in zip(wrapper.__code__.co_freevars, wrapper.__closure__ or (), strict=True):
        try:
            if cell.cell_contents is wrapped:
                names.add(name)
        except ValueError:
            continue  # not assigned yet
    return frozenset(names)


@functools.cache
def _read_call(code: CodeType, names: frozenset[str]) -> _InnerCall:
    """`names` are what the wrapper with this code calls the function that it wraps."""
    unknown = _InnerCall(0, frozenset(), is_plain=False)
    try:
        source = inspect.getsource(code)
        nodes = list(ast.walk(ast.parse(f"if True:\n{source}" if source[0].isspace() else source)))
    except (OSError, SyntaxError):
        return unknown
    calls = [node for node in nodes if isinstance(node, ast.Call) and getattr(node.func, "id", None) in names]
    variadic = inspect.getargs(code)
    expected = [name for name in (variadic.varargs, variadic.varkw) if name]
    forms = set()
    for call in calls:
        leading = [argument for argument in call.args if not isinstance(argument, ast.Starred)]
        spread = [argument.value for argument in call.args if isinstance(argument, ast.Starred)]
        spread += [keyword.value for keyword in call.keywords if keyword.arg is None]
        if call.args[: len(leading)] != leading:
            return unknown
        is_passed_on = [getattr(value, "id", None) for value in spread] == expected
        forms.add(_InnerCall(len(leading), frozenset(k.arg for k in call.keywords if k.arg), is_passed_on))
    if len(forms) != 1:
        return unknown
    (form,) = forms
    # Any other mention, such as kwargs.pop("language"), may change what is passed.
    mentions = sum(isinstance(node, ast.Name) and node.id in expected for node in nodes)
    return form._replace(is_plain=form.is_plain and mentions == len(calls) * len(expected))


def _combined(own: Signature, inner: Signature, call: _InnerCall) -> list[Parameter]:
    """The wrapper's named parameters, and those of the wrapped function that it leaves to the caller."""
    kinds = {parameter.kind for parameter in own.parameters.values()}
    by_position, by_keyword = (kind in kinds for kind in _VARIADIC)
    parameters = [parameter for parameter in own.parameters.values() if parameter.kind not in _VARIADIC]
    named = {parameter.name for parameter in parameters}
    for index, parameter in enumerate(inner.parameters.values()):
        if parameter.kind in _POSITIONAL and index < call.positional:
            continue
        if parameter.name in call.keywords:
            by_position = False
        elif parameter.name in named:
            continue
        elif parameter.kind is Parameter.POSITIONAL_OR_KEYWORD and not by_position:
            parameters += [parameter.replace(kind=Parameter.KEYWORD_ONLY)] * by_keyword
        elif by_position if parameter.kind <= Parameter.VAR_POSITIONAL else by_keyword:
            parameters.append(parameter)
    return sorted(parameters, key=lambda parameter: max(parameter.kind, Parameter.POSITIONAL_OR_KEYWORD))


def _loose(parameters: Iterable[Parameter]) -> Signature:
    named = {
        parameter.name: parameter.replace(
            kind=max(parameter.kind, Parameter.POSITIONAL_OR_KEYWORD),
            default=MAYBE_SUPPLIED if parameter.default is parameter.empty else parameter.default,
        )
        for parameter in parameters
        if parameter.kind not in _VARIADIC
    }
    rest = [p.replace(name=f"{p.name}_") if p.name in named else p for p in ANY_ARGUMENTS.parameters.values()]
    return Signature(sorted([*named.values(), *rest], key=lambda parameter: parameter.kind))
