"""Jobs that wait. Only the measures of shared jobs import them."""

import asyncio
from urllib.parse import urlsplit

import httpx
from django.conf import settings

from jobmaster import job
from tests.benchmarks.ledger import record_start
from tests.benchmarks.project.models import Entry


class AsyncClient:
    """As light as can be. With 500 requests at once, httpx's pool takes so long that it would hide the queue's cost."""

    def __init__(self):
        self._idle = []

    async def get(self, url):
        address = urlsplit(url)
        reader, writer = (
            self._idle.pop() if self._idle else await asyncio.open_connection(address.hostname, address.port)
        )
        writer.write(f"GET {address.path} HTTP/1.1\r\nHost: {address.netloc}\r\n\r\n".encode())
        await reader.readuntil(b"\r\n\r\nok")
        self._idle.append((reader, writer))


async_client = AsyncClient()
client = httpx.Client(timeout=60, trust_env=False)


@job(shared=True)
async def nap(number, seconds=0.3):
    record_start(number)
    await asyncio.sleep(seconds)


@job(shared=True)
async def call_async(number):
    record_start(number)
    await Entry.objects.filter(pk=number).afirst()
    await async_client.get(settings.MOCK_URL)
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
