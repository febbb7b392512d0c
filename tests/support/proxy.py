"""A loopback TCP proxy that fails the way networks do: by delay, by silence, by a cut, or by losing one reply."""

import contextlib
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass(eq=False)
class _Trap:
    marker: bytes
    when: Callable[[bytes], bool] | None
    after: bytes
    sprung: threading.Event = field(default_factory=threading.Event)


@dataclass(eq=False)
class _Link:
    client: socket.socket
    server: socket.socket | None  # None if the link was silent from the start
    silent: bool
    trap: _Trap | None = None  # set while the reply to a marked message is awaited
    reply: bytes = b""
    was_answered: bool = True
    primed: set[_Trap] = field(default_factory=set)

    def cut(self) -> None:
        for end in filter(None, (self.client, self.server)):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


def _receive(source: socket.socket):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            yield data


class Proxy:
    """Forwards .port to target_port, both on 127.0.0.1."""

    def __init__(self, target_port: int, delay: float = 0):
        """`delay` is added to each round trip."""
        self.delay = delay
        self.round_trips = 0
        self.target_port = target_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._lock = threading.Lock()
        self._links = set()
        self._traps = []
        self._silent = False
        self._closing = False
        self._acceptor = threading.Thread(target=self._accept, daemon=True)

    def __enter__(self):
        self._acceptor.start()
        return self

    def __exit__(self, *exc_info):
        self._closing = True
        socket.create_connection(("127.0.0.1", self.port)).close()  # closing a listener does not wake accept()
        self._acceptor.join()
        self._listener.close()
        self.cut()

    def go_silent(self) -> None:
        """Keep every socket open and forward nothing, not even a close. New connections get the same."""
        with self._lock:
            self._silent = True
            for link in self._links:
                link.silent = True

    def restore(self) -> None:
        """Let new connections work. Those that were silenced stay so, like a dead NAT entry."""
        with self._lock:
            self._silent = False

    def cut(self) -> None:
        """Close every current connection, at both ends."""
        with self._lock:
            for link in self._links:
                link.silent = False
                link.cut()

    def drop_reply_to(
        self, marker: bytes, *, when: Callable[[bytes], bool] | None = None, after: bytes = b""
    ) -> threading.Event:
        """Forward the next client message that contains marker, discard its reply, and close that connection.

        `when` is shown the reply so far each time more of it arrives. A reply that it never accepts is delivered, and
        the next message with the marker is tried. The event is set once a reply has been lost. With `after`, only a
        connection that has sent that from now on is a victim.
        """
        trap = _Trap(marker, when, after)
        with self._lock:
            self._traps.append(trap)
        return trap.sprung

    def _accept(self) -> None:
        while True:
            client, _ = self._listener.accept()
            if self._closing:
                client.close()
                return
            with self._lock:
                try:
                    server = None if self._silent else socket.create_connection(("127.0.0.1", self.target_port))
                except OSError:
                    client.close()
                    continue
                link = _Link(client, server, self._silent)
                self._links.add(link)
            threading.Thread(target=self._serve, args=[link], daemon=True).start()

    def _serve(self, link: _Link) -> None:
        ends = [link.client, link.server] if link.server else [link.client]
        for end in ends:
            with contextlib.suppress(OSError):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        replies = threading.Thread(target=self._forward_replies, args=[link], daemon=True)
        replies.start()
        self._forward_requests(link)
        replies.join()
        with self._lock:
            self._links.remove(link)
            for end in ends:
                end.close()

    def _forward_requests(self, link: _Link) -> None:
        previous = b""
        for data in _receive(link.client):
            if link.silent or link.server is None:
                continue
            with self._lock:
                # A marker may straddle two reads, and a long message goes on after its marker.
                link.primed |= {trap for trap in self._traps if trap.after in data}
                marked = [
                    trap
                    for trap in self._traps
                    if trap in link.primed and trap.marker in previous[-len(trap.marker) :][1:] + data
                ]
                if marked or link.reply:
                    link.trap, link.reply = next(iter(marked), None), b""
                is_new, link.was_answered = link.was_answered, False
                self.round_trips += is_new
            previous = data
            if is_new and self.delay:
                time.sleep(self.delay)
            with contextlib.suppress(OSError):
                link.server.sendall(data)
        if not link.silent:
            link.cut()

    def _forward_replies(self, link: _Link) -> None:
        if link.server is None:
            return
        for data in _receive(link.server):
            if link.silent:
                continue
            link.was_answered = True
            if trap := self._spring_trap(link, data):
                link.cut()
                trap.sprung.set()
                return
            with contextlib.suppress(OSError):
                link.client.sendall(data)
        if not link.silent:
            link.cut()

    def _spring_trap(self, link: _Link, data: bytes) -> _Trap | None:
        with self._lock:
            trap = link.trap
            if trap not in self._traps:
                return None
            link.reply += data
            if trap.when is not None and not trap.when(link.reply):
                return None
            self._traps.remove(trap)
            return trap
