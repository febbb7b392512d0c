from contextlib import suppress

from jobmaster.exceptions import Fail


def skip(context, call_next):
    pass


def refuse(context, call_next):
    raise Fail("Not for this tenant.")


def swallow(context, call_next):
    with suppress(Exception):
        return call_next()


async def pass_on_async(context, call_next):
    return await call_next()
