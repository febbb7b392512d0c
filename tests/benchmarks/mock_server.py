"""An HTTP server on loopback that answers every request after a delay, and costs as little as can be."""

import asyncio
import contextlib
import multiprocessing
import socket

DELAY = 0.3
_ANSWER = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


class _Slow(asyncio.Protocol):
    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        if data.endswith(b"\r\n\r\n"):
            asyncio.get_running_loop().call_later(DELAY, self._transport.write, _ANSWER)


async def _serve(listener):
    server = await asyncio.get_running_loop().create_server(_Slow, sock=listener, backlog=4096)
    await server.serve_forever()


@contextlib.contextmanager
def mock_server():
    """Yields its URL."""
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        process = multiprocessing.get_context("fork").Process(target=lambda: asyncio.run(_serve(listener)))
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
        finally:
            process.kill()
            process.join()
