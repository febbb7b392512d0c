import inspect

import pytest

from jobmaster.values import payload, secret_args
from jobmaster.values.spec import JobSpec

WORD = "correct horse"


@pytest.mark.parametrize(
    ("func", "options", "args", "kwargs", "metadata"),
    [
        (lambda password: None, {}, [WORD], {}, {}),
        (lambda password=WORD: None, {}, [], {}, {}),
        (lambda config=({"password": WORD},): None, {}, [], {}, {}),
        (lambda **more: None, {}, [], {"password": WORD}, {}),
        (lambda value: None, {}, [[{"password": WORD}]], {}, {}),
        (lambda value: None, {}, [], {"value": {"password": WORD}}, {}),
        (lambda value: None, {}, [1], {}, {"password": WORD}),
        (lambda value: None, {"secret_args": ["value"]}, [WORD], {}, {}),
    ],
)
def test_the_quick_look_at_a_stored_call_misses_no_secret(func, options, args, kwargs, metadata):
    spec = JobSpec("lab", options, inspect.signature(func))
    assert WORD in secret_args.secrets_in_stored(spec, *map(payload.dumps, (args, kwargs, metadata)))
