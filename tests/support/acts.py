"""Watching and disturbing every act of a run from outside. The product has no hooks for this."""

import posixpath
from contextlib import ExitStack, aclosing, contextmanager
from dataclasses import dataclass
from unittest import mock

from ferrybus.bus.content import LocalContentStore
from ferrybus.bus.sqlite.store import SqliteStore
from ferrybus.endpoints.connection import Connection
from ferrybus.endpoints.queue_connection import QueueConnection
from ferrybus.endpoints.sending_connection import SendingConnection

DURABLE = {
    "write",
    "append",
    "resume",
    "send",
    "settle",
    "rename",
    "remove",
    "make_folder",
    "commit",
    "put",
    "release",
}


@dataclass(frozen=True)
class Moment:
    when: str  # before, during (a read or write) or after
    verb: str
    subject: str  # a path, a rename's two paths, or a commit's event types

    def __str__(self):
        return f"{self.when} {self.verb} {self.subject}"

    def matches(self, pattern):
        """`after rename .claim`: the moment, the verb, and any words that the subject must hold."""
        when, verb, *words = pattern.split()
        return (when, verb) == (self.when, self.verb) and all(word in self.subject for word in words)

    @property
    def is_durable(self):
        return self.verb in DURABLE and self.when != "before"


@contextmanager
def watching(callback):
    """`callback(moment)` may raise, or kill the process."""

    def around(verb, original, subject):
        async def wrapped(self, *args, **keywords):
            about = subject(*args)
            callback(Moment("before", verb, about))
            if verb in ("write", "append") and len(args) > 1:
                args = (args[0], halved(args[1], Moment("during", verb, about)))
            result = await original(self, *args, **keywords)
            callback(Moment("after", verb, about))
            return result

        return wrapped

    async def halved(chunks, moment):
        first = True
        async for chunk in chunks:
            if first and len(chunk) > 1:
                first = False
                yield chunk[: len(chunk) // 2]
                callback(moment)
                yield chunk[len(chunk) // 2 :]
            else:
                yield chunk

    def reading(original):
        async def wrapped(self, path, **keywords):
            callback(Moment("before", "read", path))
            async with aclosing(original(self, path, **keywords)) as chunks:
                async for chunk in halved(chunks, Moment("during", "read", path)):
                    yield chunk

        return wrapped

    def first(subject, *rest):
        return subject

    seams = [(Connection, name, name.strip("_"), first) for name in _CONNECTION_ACTS]
    seams += [
        (Connection, "rename", "rename", lambda old, new: f"{posixpath.basename(old)}>{new}"),
        (QueueConnection, "receive", "receive", str),
        (SendingConnection, "submit", "send", lambda message: message.name),
        (QueueConnection, "settle", "settle", lambda path, outcome, reason="": outcome),
        (SqliteStore, "append", "commit", lambda events: ",".join(event.type for event in events)),
        (LocalContentStore, "put", "put", first),
        (LocalContentStore, "release", "release", first),
    ]
    with ExitStack() as stack:
        for owner, name, verb, subject in seams:
            stack.enter_context(mock.patch.object(owner, name, around(verb, getattr(owner, name), subject)))
        stack.enter_context(mock.patch.object(Connection, "read", reading(Connection.read)))
        yield


_CONNECTION_ACTS = ("list", "_stat", "write", "append", "resume", "remove", "make_folder", "sync_folder")


def once(pattern, action):
    """A callback that does `action()` at the first moment that matches. Its `fired` says whether one came."""

    def callback(moment):
        if not callback.fired and moment.matches(pattern):
            callback.fired = True
            action()

    callback.fired = False
    return callback


def failing(pattern, error, *, always=False):
    def fail():
        callback.fired = not always
        raise error

    callback = once(pattern, fail)
    return callback
