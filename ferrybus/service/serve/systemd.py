"""Telling systemd how the service is. Without systemd, this does nothing."""

import os
import socket
from contextlib import suppress


class Systemd:
    def __init__(self) -> None:
        # Taken out of the environment, so that no task speaks for the service.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address

    def tell(self, *assignments: str) -> None:
        """As in sd_notify(3)."""
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line:
                line.sendto("\n".join(assignments).encode(), socket.MSG_DONTWAIT, self._address)
