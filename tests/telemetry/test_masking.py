import logging
import subprocess
import traceback

import pytest

from jobmaster import job
from jobmaster.telemetry.masking import stand_in
from jobmaster.testing import drain
from jobmaster.values import redaction

SECRET = "hunter" + "2"
SECRETS = set(redaction.secrets_in({"password": SECRET}))


def printed(error, **options):
    """Without the marks under a line, which point into code that a stand-in does not have."""
    lines = "".join(traceback.TracebackException.from_exception(error, **options).format()).splitlines()
    return [line for line in lines if line.strip(" |~^")]


@pytest.mark.parametrize(
    "error",
    [
        ValueError(f"bad {SECRET}"),
        KeyError(SECRET),
        FileNotFoundError(2, "No such file", SECRET),
        subprocess.CalledProcessError(1, ["login", SECRET]),
        UnicodeDecodeError("ascii", SECRET.encode(), 0, 1, SECRET),
        ExceptionGroup(SECRET, [ValueError(SECRET), ExceptionGroup("inner", [KeyError(SECRET)])]),
    ],
    ids=lambda error: type(error).__name__,
)
def test_a_stand_in_prints_as_its_error_does_less_the_secrets(error):
    def fail(password):
        try:
            {}[password]
        except KeyError as cause:
            error.add_note(f"with {password}")
            raise error from cause

    with pytest.raises(type(error)):
        fail(SECRET)
    before = printed(error)
    copy = stand_in(error, SECRETS)
    assert printed(copy) == [line.replace(SECRET, redaction.MASK) for line in before]
    assert SECRET not in repr([copy, vars(copy), printed(copy, capture_locals=True)])
    assert printed(error) == before


def test_an_error_that_is_its_own_cause_ends():
    error = ValueError(SECRET)
    error.__cause__ = error
    assert printed(stand_in(error, SECRETS)) == ["ValueError: ********"]


def test_a_record_is_masked_however_the_secret_got_into_it(db, caplog):
    logger = logging.getLogger("shop")

    @job
    def log_in(password, secret_pin):
        sent = {"form": [password]}
        logger.warning("%s%s", password[:3], password[3:])
        logger.warning("pin %d", secret_pin)
        logger.warning("%(form)s", sent)
        logger.warning(ValueError(password), extra={"sent": sent, "raw": password.encode(), "job_id": "mine"})
        logger.warning("%s of %d", "one", 2)
        return sent

    log_in.enqueue(SECRET, 987654)
    (done,) = drain()
    logger.warning("Outside a job")
    *records, outside = caplog.records
    assert [one.getMessage() for one in records] == ["********", "pin ********", "['********']", "********", "one of 2"]
    assert not any(secret in repr([vars(one) for one in records]) for secret in (SECRET, "pin 987654"))
    assert [one.job_id for one in records] == [*[str(done.pk)] * 3, "mine", str(done.pk)]
    assert records[-1].args == ("one", 2) and not hasattr(outside, "job_id")
    assert done.result == {"form": [SECRET]}
