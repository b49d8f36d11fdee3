"""Links that can be cut, and disks that can be filled."""

import asyncio
import ctypes
import multiprocessing
import os
from contextlib import suppress

from tests.support.relay import Relay

_LIBC = ctypes.CDLL(None, use_errno=True)
_CLONE_NEWNS = 0x20000
_MS_REMOUNT, _MS_REC, _MS_PRIVATE = 0x20, 0x4000, 0x40000
_MNT_DETACH = 2
_ROOMY = 2**30


class _CuttableRelay(Relay):
    def __init__(self, target_port):
        super().__init__(target_port)
        self._clients = set()

    async def _serve(self, reader, writer):
        self._clients.add(writer)
        try:
            with suppress(ConnectionError):
                await super()._serve(reader, writer)
        finally:
            self._clients.discard(writer)

    def cut(self):
        for writer in self._clients:
            writer.transport.abort()


class Links:
    """`with Links(ports) as links:` relays from `links.ports`. Not in a thread, because the soak forks."""

    def __init__(self, target_ports):
        self._orders, theirs = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("fork").Process(
            target=lambda: asyncio.run(self._serve(target_ports, theirs))
        )

    def __enter__(self):
        self._process.start()
        self.ports = self._orders.recv()
        return self

    def __exit__(self, *error):
        self._process.kill()
        self._process.join()

    def cut(self):
        self._orders.send("cut")
        self._orders.recv()

    async def _serve(self, target_ports, orders):
        self._orders.close()  # so that this process ends with its parent
        relays = [await _CuttableRelay(port).__aenter__() for port in target_ports]
        orders.send([relay.port for relay in relays])
        while await asyncio.to_thread(orders.recv):
            for relay in relays:
                relay.cut()
            orders.send("done")


def keep_mounts_private():
    """From here on, only this process and its children see its mounts, which end with them. Needs root."""
    _require(_LIBC.unshare(_CLONE_NEWNS))
    _mount("/", _MS_REC | _MS_PRIVATE)


class SmallDisk:
    """A tmpfs, which is filled by shrinking it to what it holds."""

    def __init__(self, path):
        self.path = path

    def __enter__(self):
        self.path.mkdir(parents=True)
        _mount(self.path, 0, f"size={_ROOMY},mode=700")
        return self

    def __exit__(self, *error):
        _require(_LIBC.umount2(bytes(self.path), _MNT_DETACH))

    def fill(self, spare_blocks):
        status = os.statvfs(self.path)
        blocks = max(1, status.f_blocks - status.f_bfree + spare_blocks)  # 0 would mean no limit
        with suppress(OSError):  # it has grown meanwhile; the caller comes again
            _mount(self.path, _MS_REMOUNT, f"nr_blocks={blocks}")

    def make_room(self):
        _mount(self.path, _MS_REMOUNT, f"size={_ROOMY}")


def _mount(path, flags, options=""):
    _require(_LIBC.mount(b"tmpfs", os.fsencode(path), b"tmpfs", ctypes.c_ulong(flags), options.encode()))


def _require(result):
    if result:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
