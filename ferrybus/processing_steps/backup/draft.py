"""A local file that has no visible name until it is whole."""

import os
import re
import stat
from contextlib import AbstractContextManager, suppress

from ferrybus.foundation.disk import move_without_replacing
from ferrybus.foundation.headroom import room_for
from ferrybus.foundation.names import OWN_PREFIX


class Draft(AbstractContextManager["Draft"]):
    """Nameless where the system allows, so that a kill leaves nothing. Elsewhere it has a hidden name made
    from `key`, which the next try removes.
    """

    def __init__(self, folder: str, key: str, mode: int | None = None) -> None:
        mode = 0o666 if mode is None else mode | stat.S_IRUSR  # a repeat reads it
        self._hidden = os.path.join(folder, f"{OWN_PREFIX}backup-{key}")
        self._remove_hidden()  # never reused: it may be a second name of a finished copy
        nameless = _open_nameless(folder, mode)
        self._is_nameless = nameless is not None
        if nameless is None:
            self.descriptor = os.open(self._hidden, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        else:
            self.descriptor = nameless

    def __exit__(self, *_: object) -> None:
        try:
            os.close(self.descriptor)
        finally:
            self._remove_hidden()

    def write(self, chunk: bytes) -> None:
        rest = memoryview(chunk)
        with room_for(len(chunk), self.descriptor):
            while rest:
                rest = rest[os.write(self.descriptor, rest) :]

    def publish(self, path: str) -> bool:
        """Give it a name. False, with nothing changed, if that is taken."""
        try:
            if self._is_nameless:
                # With a folder descriptor Python calls linkat, which alone follows the link in /proc.
                os.link(f"/proc/self/fd/{self.descriptor}", path, src_dir_fd=self.descriptor)
            else:
                move_without_replacing(self._hidden, path)
        except FileExistsError:
            return False
        return True

    def _remove_hidden(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._hidden)


def _open_nameless(folder: str, mode: int) -> int | None:
    flag = getattr(os, "O_TMPFILE", None)
    # Any real fault, such as a full disk, shows again when the hidden name is opened.
    with suppress(OSError), open("/proc/self/status", "rb") as status:
        # Before Linux 6.0, some file systems ignore the umask for nameless files.
        umask = re.search(rb"^Umask:\s*(\d+)", status.read(), re.MULTILINE)
        if flag and umask:
            return os.open(folder, os.O_WRONLY | flag, mode & ~int(umask[1], 8))
    return None
