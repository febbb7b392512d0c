"""Jobs that wait. Only the measures of shared jobs import them."""

import asyncio
import functools

import httpx
from django.conf import settings

from jobmaster import job
from tests.benchmarks.ledger import record_start
from tests.benchmarks.project.models import Entry

_NO_LIMITS = {"limits": httpx.Limits(max_connections=None), "timeout": 60, "trust_env": False, "verify": False}
async_client = functools.cache(lambda: httpx.AsyncClient(**_NO_LIMITS))
client = httpx.Client(**_NO_LIMITS)


@job(shared=True)
async def nap(number, seconds=0.3):
    record_start(number)
    await asyncio.sleep(seconds)


@job(shared=True)
async def call_async(number):
    record_start(number)
    await Entry.objects.filter(pk=number).afirst()
    (await async_client().get(settings.MOCK_URL)).raise_for_status()
    await Entry.objects.acreate(number=number)


@job
def call_alone(number):
    record_start(number)
    Entry.objects.filter(pk=number).first()
    client.get(settings.MOCK_URL).raise_for_status()
    Entry.objects.create(number=number)


@job(shared=True)
def call_on_a_thread(number):
    call_alone(number)
