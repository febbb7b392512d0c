"""What enqueueing needs to know of a job, without its code: a name, options and a signature."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from inspect import Parameter, Signature
from string import Formatter
from typing import Any

from jobmaster.exceptions import InvalidOption, InvalidPayload
from jobmaster.values import payload
from jobmaster.values.options import Options, templates_in

ANY_ARGUMENTS = Signature([Parameter("args", Parameter.VAR_POSITIONAL), Parameter("kwargs", Parameter.VAR_KEYWORD)])
# The default of a parameter that a decorator may fill in.
MAYBE_SUPPLIED = ...
# Among `secret_args`, where it is not known which position is which parameter.
EVERY_POSITION = "*"
_FIELD = re.compile(r"(\w+)(\[[^\]]+\])*")


def literal(given: Any) -> Any:
    """A text or a list of them, as templates that stand for themselves.

    What is typed into a form must be: a template could read out an argument or a default that its author may not see.
    """
    if isinstance(given, list):
        return [literal(text) for text in given] or None
    return given.replace("{", "{{").replace("}", "}}") if given else None


class JobSpec:
    def __init__(self, name: str, options: Options, signature: Signature) -> None:
        self.name = name
        self.options = options
        self.signature = signature
        self.secret_args = frozenset(options.get("secret_args", ()))
        # The alias of the database whose transaction it runs in.
        self.atomic: str | None = options.get("atomic")
        self.call_form = lru_cache(maxsize=256)(self._call_form)

    def _call_form(self, positional: int, keywords: tuple[str, ...]) -> int:
        """Check that a call binds, and give the number that it shares with all calls that bind the same way."""
        try:
            self.signature.bind(*[None] * positional, **dict.fromkeys(keywords))
        except TypeError as error:
            raise InvalidPayload(
                f"the arguments do not fit {self.name}: {error}{self._unknown(keywords, error)}"
            ) from None
        digest = hashlib.blake2b(ascii((self.name, positional, sorted(keywords))).encode(), digest_size=8)
        return int.from_bytes(digest.digest(), signed=True)

    @property
    def bound_database(self) -> str | None:
        """The only database that may hold its jobs, if there is one."""
        return self.atomic or self.options.get("step_database")

    def require_database(self, cluster: str, database: str) -> None:
        if (alias := self.bound_database) and alias != database:
            raise InvalidOption(
                f"{self.name} commits together with its writes to the database {alias!r}, "
                f"so it cannot run in the cluster {cluster!r}, which is in {database!r}."
            )

    def _unknown(self, keywords: tuple[str, ...], error: TypeError) -> str:
        """Python stops at the argument that is missing, when the cause is often another that is misspelt."""
        parameters = self.signature.parameters
        is_open = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters.values())
        untold = [repr(name) for name in keywords if name not in parameters and repr(name) not in str(error)]
        return f"; it has no argument {', '.join(untold):.200}" if untold and not is_open else ""

    @property
    def positional_names(self) -> list[str]:
        kinds = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
        return [name for name, parameter in self.signature.parameters.items() if parameter.kind in kinds]

    def is_secret(self, keyword: str) -> bool:
        """Whether `secret_args` has this name, or the `**kwargs` that would take it."""
        if not self.secret_args or keyword in self.secret_args:
            return bool(self.secret_args)
        parameter = self.signature.parameters.get(keyword)
        is_named = parameter and parameter.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
        return not is_named and self._is_rest_secret(Parameter.VAR_KEYWORD)

    def is_secret_at(self, position: int) -> bool:
        if not self.secret_args or EVERY_POSITION in self.secret_args:
            return bool(self.secret_args)
        if position < len(names := self.positional_names):
            return names[position] in self.secret_args
        return self._is_rest_secret(Parameter.VAR_POSITIONAL)

    def _is_rest_secret(self, kind: object) -> bool:
        return any(p.kind is kind and p.name in self.secret_args for p in self.signature.parameters.values())

    def check_keys(self, options: Options) -> None:
        """Templates may name arguments and index into them or into the metadata, and do nothing else."""
        if "unique_key" in options and "idempotency_key" in options:
            raise InvalidOption("idempotency_key: cannot go with a unique_key, which it would make pointless")
        open_ended = any(p.kind is Parameter.VAR_KEYWORD for p in self.signature.parameters.values())
        for option, template in templates_in(options):
            try:
                for _text, field, format_spec, conversion in Formatter().parse(template):
                    if field is None:
                        continue
                    match = _FIELD.fullmatch(field)
                    if not match or format_spec or conversion:
                        raise ValueError(f"{{{field}}} must be a plain argument name")
                    is_metadata = match[1] == "metadata" and match[2]
                    if match[1] not in self.signature.parameters and not open_ended and not is_metadata:
                        raise ValueError(f"{self.name} has no argument {match[1]!r}")
                    is_argument = match[1] in self.signature.parameters or not is_metadata
                    if is_argument and self.is_secret(match[1]):
                        raise InvalidOption(
                            f"{option}: is stored in plain text, so it cannot name the secret {match[1]!r}"
                        )
            except InvalidOption:
                raise
            except ValueError as error:
                raise InvalidOption(f"{option}: {error} (write a literal brace twice)") from None

    def fill_key(
        self, option: str, template: str, args: Sequence[Any], kwargs: Mapping[str, Any], metadata: str
    ) -> str:
        """`metadata` is the job's, as stored. An argument of that name hides it."""
        values = {"metadata": payload.loads(metadata)} if "{metadata[" in template else {}
        for name, parameter in self.signature.parameters.items():
            if parameter.default is not parameter.empty and parameter.default is not MAYBE_SUPPLIED:
                values[name] = parameter.default
        values = {**values, **dict(zip(self.positional_names, args, strict=False)), **kwargs}
        try:
            key = template.format_map(values)
        except (LookupError, TypeError, ValueError) as error:
            raise InvalidPayload(
                f"{option}: the metadata and the arguments do not fill {template!r}: {error!r}"
            ) from None
        if "Encrypted(token=" in key and any(isinstance(value, payload.Encrypted) for value in values.values()):
            raise InvalidPayload(f"{option}: {template!r} names an argument that is encrypted")
        return key

    def published_parameters(self) -> list[dict[str, Any]]:
        """A default may be a secret, so only those that a key template needs are published."""
        templates = " ".join(template for _, template in templates_in(self.options))
        parameters = []
        for name, parameter in self.signature.parameters.items():
            entry: dict[str, Any] = {"name": name, "kind": parameter.kind.name}
            if parameter.default is not parameter.empty:
                entry["default"] = None
                if re.search(rf"\{{{name}\b", templates):
                    with suppress(InvalidPayload):
                        payload.to_json(parameter.default)
                        entry["default"] = parameter.default
            parameters.append(entry)
        return parameters

    @classmethod
    def from_published(cls, name: str, options: Options, parameters: list[dict[str, Any]]) -> "JobSpec":
        signature = Signature(
            [
                Parameter(
                    entry["name"], getattr(Parameter, entry["kind"]), default=entry.get("default", Parameter.empty)
                )
                for entry in parameters
            ]
        )
        return cls(name, options, signature)
