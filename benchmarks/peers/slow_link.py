"""A long link on loopback. It adds delay, and neither loses packets nor limits the rate."""

import socket
import threading
import time
from contextlib import suppress
from queue import SimpleQueue


class SlowLink:
    """`with SlowLink(port, 0.04) as link:` relays `link.port` to `port`, adding that round trip."""

    def __init__(self, target_port, round_trip, listen_on=("127.0.0.1", 0)):
        self._listen_on = listen_on
        self._target = ("127.0.0.1", target_port)
        self._delay = round_trip / 2

    def __enter__(self):
        self._listener = socket.create_server(self._listen_on, backlog=512)
        self.port = self._listener.getsockname()[1]
        _in_thread(self._accept)
        return self

    def __exit__(self, *error):
        self._listener.shutdown(socket.SHUT_RDWR)  # wakes the accept
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                _in_thread(self._relay, self._listener.accept()[0])

    def _relay(self, client):
        time.sleep(2 * self._delay)  # TCP's own handshake
        with suppress(OSError), client, socket.create_connection(self._target) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = _in_thread(self._carry, server, client)
            self._carry(client, server)
            back.join()

    def _carry(self, source, target):
        under_way = SimpleQueue()
        delivering = _in_thread(_deliver, under_way, target)
        with suppress(OSError):
            while data := source.recv(2**18):
                under_way.put((time.monotonic() + self._delay, data))
        under_way.put(None)
        delivering.join()


def capacity(round_trip, size=256 * 2**20):
    """Bytes a second that the relay carries when nothing else is in the way."""
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        SlowLink(listener.getsockname()[1], round_trip) as link,
        socket.create_connection(("127.0.0.1", link.port)) as sender,
        listener.accept()[0] as receiver,
    ):
        began, left = time.monotonic(), size
        _in_thread(sender.sendall, bytes(size))
        while left:
            left -= len(receiver.recv(2**18))
        return size / (time.monotonic() - began)


def _deliver(under_way, target):
    with suppress(OSError):
        while item := under_way.get():
            due, data = item
            if (early := due - time.monotonic()) > 0:
                time.sleep(early)
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


def _in_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread
