"""The @job decorator and what it returns."""

import copy
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, Generic, Literal, ParamSpec, Self, TypeVar, Unpack, overload
from uuid import UUID

from asgiref.sync import sync_to_async
from django.utils.module_loading import import_string

from jobmaster.api import registry, sharing
from jobmaster.api.context import JobContext
from jobmaster.api.frames import hiding_arguments
from jobmaster.api.secret_parameters import clean_secret_args
from jobmaster.api.signatures import signature_of
from jobmaster.exceptions import InvalidOption
from jobmaster.values import bounds
from jobmaster.values.atomicity import clean_databases
from jobmaster.values.options import (
    CallOptions,
    JobOptions,
    Options,
    clean_call_options,
    clean_job_options,
    merge,
    refuse_endless_hold,
)
from jobmaster.values.spec import JobSpec
from jobmaster.values.text import clean_name

if TYPE_CHECKING:
    from jobmaster.models import Job

Called = ParamSpec("Called")
Enqueued = ParamSpec("Enqueued")
Result = TypeVar("Result")
RetryOn = type[BaseException] | Sequence[type[BaseException]]
Middleware = Callable[[JobContext, Callable[..., Any]], Any]
Items = Iterable[Mapping[str, Any] | tuple[Any, ...]]


class JobDefinition(Generic[Called, Enqueued, Result]):
    """A function that can be enqueued. It is enqueued with the arguments of a call, less the context."""

    # Only an integration's definitions do.
    opens_envelopes = False
    # An integration's own middleware, which goes around the project's if there is any.
    outermost: tuple[Middleware, ...] = ()

    def __init__(
        self,
        func: Callable[Called, Result],
        *,
        name: str | None = None,
        aliases: Sequence[str] = (),
        takes_context: bool = False,
        retry_on: RetryOn = BaseException,
        middleware: Sequence[Middleware | str] = (),
        shared: bool = False,
        atomic: bool | str = False,
        step_database: str | None = None,
        secret_args: Sequence[str] | None = None,
        **options: Unpack[JobOptions],
    ) -> None:
        if not inspect.isfunction(inspect.unwrap(func)):
            raise InvalidOption(f"@job decorates a function, and takes its options by keyword; it got {func!r:.60}")
        if inspect.isgeneratorfunction(func) or inspect.isasyncgenfunction(func):
            raise InvalidOption(f"{func.__name__} is a generator: calling it would run none of its code")
        functools.update_wrapper(self, func, updated=())
        self.func: Callable[Called, Result] = func
        try:
            self.name = clean_name(f"{func.__module__}.{func.__name__}" if name is None else name, bounds.NAME_LENGTH)
            listed = [aliases] if isinstance(aliases, str) else aliases
            self.aliases = [clean_name(alias, bounds.NAME_LENGTH) for alias in listed]
        except ValueError as error:
            raise InvalidOption(f"name: {error}") from None
        self.takes_context = takes_context
        self.retry_on = tuple(retry_on) if isinstance(retry_on, list | tuple) else (retry_on,)
        if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in self.retry_on):
            raise InvalidOption("retry_on: must be an exception class, or a list of them")
        clean, signature = clean_job_options(options), self._signature()
        if secret_args:
            # Among the options, so that it is published with them.
            clean["secret_args"] = clean_secret_args(secret_args, self.name, func, signature)
        clean |= clean_databases(atomic, step_database, is_async=inspect.iscoroutinefunction(func))
        self.middleware = _checked_middleware(middleware)
        self.spec = JobSpec(self.name, clean, signature)
        self.spec.check_keys(self.spec.options)
        refuse_endless_hold(self.spec.options)
        self.is_coroutine = inspect.iscoroutinefunction(func)
        self.runner_kind = sharing.runner_kind(func, shared, self.spec.options)
        self._call_options: Options = {}

    def _signature(self) -> inspect.Signature:
        parameters = list(signature_of(self.func).parameters.values())
        if self.takes_context:
            if not parameters or parameters[0].kind > inspect.Parameter.VAR_POSITIONAL:
                raise InvalidOption(f"takes_context: {self.name} needs a first parameter for the context")
            if parameters[0].kind is not inspect.Parameter.VAR_POSITIONAL:
                del parameters[0]
        return inspect.Signature(parameters)

    def __repr__(self) -> str:
        return f"<job {self.name}>"

    def __call__(self, /, *args: Called.args, **kwargs: Called.kwargs) -> Result:
        return self.func(*args, **kwargs)

    def is_worth_retrying(self, error: BaseException) -> bool:
        return isinstance(error, self.retry_on)

    def using(self, **options: Unpack[CallOptions]) -> Self:
        """The same job with other options, for the calls made through it."""
        variant = copy.copy(self)
        variant._call_options = merge(self._call_options, clean_call_options(options))
        return variant

    @hiding_arguments
    def enqueue(self, /, *args: Enqueued.args, **kwargs: Enqueued.kwargs) -> "Job":
        from jobmaster.store.jobs.enqueue import enqueue_one

        return enqueue_one(self.spec, self._call_options, args, kwargs)

    @hiding_arguments
    async def aenqueue(self, /, *args: Enqueued.args, **kwargs: Enqueued.kwargs) -> "Job":
        # Not through sync_to_async, which has keywords of its own, such as "self". A partial would show them.
        return await sync_to_async(lambda: self.enqueue(*args, **kwargs))()

    @hiding_arguments
    def enqueue_many(self, items: Items) -> list[UUID]:
        """One job for each dict of keyword arguments or tuple of positional ones; all or nothing."""
        from jobmaster.store.jobs.enqueue import enqueue_many

        return enqueue_many(self.spec, self._call_options, items)


def _checked_middleware(given: Any) -> tuple[Middleware, ...]:
    listed = given if isinstance(given, list | tuple) else [given]
    try:
        found = tuple(import_string(one.strip()) if isinstance(one, str) else one for one in listed)
    except ImportError as error:
        raise InvalidOption(f"middleware: {error}") from error
    if not all(map(callable, found)):
        raise InvalidOption("middleware: must be a list of callables that take (context, call_next), or of their paths")
    return found


class _DecoratorOptions(JobOptions, total=False):
    name: str
    aliases: Sequence[str]
    retry_on: RetryOn
    middleware: Sequence[Middleware | str]
    shared: bool
    atomic: bool | str
    step_database: str
    secret_args: Sequence[str]


@overload
def job(func: Callable[Called, Result], /) -> JobDefinition[Called, Called, Result]: ...


@overload
def job(
    *, takes_context: Literal[False] = False, **options: Unpack[_DecoratorOptions]
) -> Callable[[Callable[Called, Result]], JobDefinition[Called, Called, Result]]: ...


@overload
def job(
    *, takes_context: Literal[True], **options: Unpack[_DecoratorOptions]
) -> Callable[
    [Callable[Concatenate[JobContext, Enqueued], Result]],
    JobDefinition[Concatenate[JobContext, Enqueued], Enqueued, Result],
]: ...


def job(func: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a function a job, and register it so that workers may run it."""

    def decorate(func: Callable[..., Any]) -> registry.Definition:
        definition: registry.Definition = JobDefinition(func, **options)
        registry.register(definition)
        return definition

    return decorate if func is None else decorate(func)
