"""The bytes of a message as they were signed.

gpg drops every CR from data that is flagged as text, and still calls the signature good. Some senders flag
all data so. Such data is taken from the packets, and compared with what gpg has verified.
"""

import hashlib
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain
from typing import BinaryIO

from ferrybus.foundation.text import byte_size
from ferrybus.processing_steps.base import CHUNK_SIZE, BadContent, StepContext, StepError
from ferrybus.processing_steps.pgp.gnupg import Gpg
from ferrybus.processing_steps.pgp.packets import literal_data
from ferrybus.processing_steps.pgp.verdict import is_signed_as_binary

_TEXT_FORMATS = ("74", "75")  # t and u, as gpg's status gives them

Chunks = Generator[bytes, None, None]


def chunks_of(file: BinaryIO, start: int = 0) -> Chunks:
    file.seek(start)
    yield from iter(lambda: file.read(CHUNK_SIZE), b"")


class Plaintext:
    """For one file. Its temporary files have no name, and last as long as `stack`."""

    def __init__(self, max_size: int, context: StepContext, stack: ExitStack) -> None:
        self._max_size, self._context, self._stack = max_size, context, stack

    def exact(self, gpg: Gpg, output: Chunks, judge: Callable[[], None], packets: Chunks) -> Chunks:
        """`judge` is called once gpg has given all its `output`. The message's `packets` are read only for text."""
        with closing(output), closing(packets):
            first = next(output, b"")
            content = self.limited(chain([first], output))
            if not any(line[0] in _TEXT_FORMATS for line in gpg.said("PLAINTEXT")):
                yield from content
                judge()
                return
            verified = _digest(content)
            judge()
            data = self.spooled(self.data_in(packets))
        if _digest(_without_cr(data)) != verified:
            raise BadContent("the message's text can be read in two ways. Ask the sender to use binary mode.")
        is_text = not is_signed_as_binary(gpg) and _is_canonical_text(chunks_of(data))
        yield from _without_cr(data) if is_text else chunks_of(data)

    def data_in(self, packets: Iterator[bytes]) -> Iterator[bytes]:
        framing = 2**20 + self._max_size // 256  # signatures, and a length before every 512 bytes
        return self.limited(literal_data(packets, partial(self.limited, extra=framing)))

    def spooled(self, chunks: Iterable[bytes]) -> BinaryIO:
        file = self._stack.enter_context(tempfile.TemporaryFile(dir=self._context.scratch))  # noqa: SIM115
        file.writelines(self.limited(chunks))
        return file

    def limited(self, chunks: Iterable[bytes], extra: int = 0) -> Iterator[bytes]:
        room = self._max_size + extra
        for chunk in chunks:
            self._context.check_stop()
            if (room := room - len(chunk)) < 0:
                raise StepError(
                    f"the message unpacks to more than {byte_size(self._max_size)}. "
                    "Raise the step's 'max_size' if that is expected."
                )
            yield chunk


def _digest(chunks: Iterable[bytes]) -> bytes:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.digest()


def _without_cr(file: BinaryIO) -> Iterator[bytes]:
    return (chunk.replace(b"\r", b"") for chunk in chunks_of(file))


def _is_canonical_text(chunks: Iterable[bytes]) -> bool:
    """Whether it is as a sender's text mode leaves it: CR and LF only in pairs, and no NUL."""
    ends = pairs = 0
    last = b""
    for chunk in chunks:
        if b"\0" in chunk:
            return False
        ends += chunk.count(b"\r") + chunk.count(b"\n")
        pairs += (last + chunk).count(b"\r\n")
        last = chunk[-1:]
    return ends == 2 * pairs
