"""A PostgreSQL log for tests: one server for the whole test process, and a link to it that can be made to fail."""

import atexit
import select
import socket
import threading
from contextlib import suppress
from functools import cache

import pytest

from tests.support.postgres import Postgres


@cache
def shared_server():
    server = Postgres().__enter__()
    atexit.register(server.__exit__)
    # A collation that sorts neither by bytes nor by letter case.
    options = "TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'fi-FI'"
    server.query("postgres", f"CREATE DATABASE log {options}")
    server.query("postgres", "ALTER DATABASE log SET default_transaction_isolation = 'serializable'")
    server.query("postgres", "ALTER DATABASE log SET synchronous_commit = off")
    return server


def sql(statement):
    return shared_server().query("log", statement)


def empty_log():
    """The URL of a database without a log."""
    sql("DROP SCHEMA IF EXISTS ferrybus CASCADE")
    return shared_server().url("log") + "?sslmode=disable"


@pytest.fixture
def url():
    return empty_log()


class Wire:
    """`with Wire(url) as wire:`, and connect to `wire.url`."""

    def __init__(self, url):
        self._port, self._listener = shared_server().port, socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{self._port}/", f":{self._listener.getsockname()[1]}/")
        self._peers, self._silent, self._is_open = {}, set(), True
        self.is_silent = False  # nothing passes, and nothing is closed
        self.in_place_of_next_reply = None  # is called, and then that connection is closed
        self.most_bytes = None  # of the next request; after them that connection goes silent
        self._thread = threading.Thread(target=self._carry)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._is_open = False
        self._thread.join()
        for each in (self._listener, *self._peers):
            each.close()

    def _carry(self):
        while self._is_open:
            watched = [] if self.is_silent else [self._listener, *(self._peers.keys() - self._silent)]
            for ready in select.select(watched, [], [], 0.01)[0][: None if not self.is_silent else 0]:
                if ready is self._listener:
                    client, server = ready.accept()[0], socket.create_connection(("127.0.0.1", self._port))
                    self._peers |= {client: server, server: client}
                elif ready in self._peers and not self._pass_on(ready):
                    self._peers.pop(self._peers[ready]).close()
                    self._peers.pop(ready).close()

    def _pass_on(self, source):
        with suppress(OSError):
            data, is_reply = source.recv(65536), source.getpeername()[1] == self._port
            if is_reply and (action := self.in_place_of_next_reply):
                self.in_place_of_next_reply = None
                action()
                return False
            if not is_reply and self.most_bytes is not None:
                data, self.most_bytes = data[: self.most_bytes], None
                self._silent |= {source, self._peers[source]}
            self._peers[source].sendall(data)
            return bool(data)
        return False
