import socket
from contextlib import contextmanager

from django.db import connections


@contextmanager
def unreachable(alias):
    """This process cannot open the database. Not for a test that is inside a transaction, or has a pool."""
    connection = connections[alias]
    before = dict(connection.settings_dict)
    # Bound and not listening: every connection is refused.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        connection.close()
        is_file = connection.vendor == "sqlite"
        connection.settings_dict |= {"NAME": f"{before['NAME']}/gone"} if is_file else {"PORT": closed.getsockname()[1]}
        try:
            yield
        finally:
            connection.settings_dict |= before
