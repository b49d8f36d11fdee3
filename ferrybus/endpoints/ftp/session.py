"""One control connection: commands, their replies, and how a path is spelt in them."""

import asyncio
import posixpath
import re
import string
import time
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar, cast

import aioftp

from ferrybus.endpoints.errors import EndpointError, Passing
from ferrybus.endpoints.ftp.link import FtpLink
from ferrybus.endpoints.ftp.listings import breaks_command, shield
from ferrybus.endpoints.ftp.replies import Reply
from ferrybus.endpoints.ftp.settings import FtpSettings
from ferrybus.foundation.text import printable

T = TypeVar("T")

_CODE = re.compile("[1-5][0-9][0-9]")
_MAY_BE_ALTERED = re.compile(r"[\x00-\x20\x7f\xff]")
_REPLACED_BY_PURE_FTPD = re.compile(r"[\x00-\x1f\x7f]|(^|/) [^/]*$| $")
_TELNET_COMMAND = re.compile(r"\xff[\xf2\xf4\xfb-\xff]")
_MOST_LINES = 1000
_BATCH_BYTES = 16 * 1024  # fits the socket buffers, so neither side can block the other


@dataclass
class Server:
    """What has been learnt of the server. Its sessions share it."""

    features: set[str] = field(default_factory=set)
    unknown: set[str] = field(default_factory=set)  # commands that are not worth sending again
    is_vsftpd: bool = False
    drops: dict[str, bool] = field(default_factory=dict)  # whether it leaves these bytes out of a name
    gives_ports_ahead: bool = True  # until one could not be reached
    newest_ns: int = 0  # the latest time that it has given for a listed file
    listens: int = 0  # how often it has been asked to connect to us


class _Client(aioftp.BaseClient):
    """aioftp on our own connection. Latin-1 lets every byte through."""

    def __init__(self, link: FtpLink) -> None:
        super().__init__(encoding="latin-1")
        self._stream = cast(aioftp.ThrottleStreamIO, link)

    async def parse_response(self) -> tuple[aioftp.Code, list[str]]:
        """aioftp's own takes any line of a banner that begins with digits for another reply."""
        code, rest = await self.parse_line()
        if not _CODE.fullmatch(code):
            raise Passing(f"the server's answer is not FTP: '{printable((code + rest)[:80])}'")
        lines, goes_on = [rest[1:]], rest.startswith("-")
        while goes_on:
            if len(lines) > _MOST_LINES:
                raise Passing("the server's reply has no end")
            start, rest = await self.parse_line()
            lines.append((rest[1:] if start == code else start + rest)[:4096])
            goes_on = start != code or rest.startswith("-")
        return code, lines


class FtpSession:
    def __init__(self, settings: FtpSettings, server: Server, link: FtpLink) -> None:
        self.settings = settings
        self.server = server
        self.link = link
        self.client = _Client(link)
        self.home: str | None = None
        self.lost = False
        self.owed = 0
        """Replies that are still to come. A session that is left with any is out of step, and useless."""
        self.heard_at = time.monotonic()
        self.next_port: tuple[int, float] | None = None
        """A passive port that was asked for ahead, and when it came."""
        self._away = False
        self._type = ""

    async def ask(self, verb: str, argument: str = "") -> Reply:
        """The reply, whatever its code, or Passing if none came."""
        await self.send(verb, argument)
        return await self.reply(argument)

    async def ask_all(self, questions: Sequence[tuple[str, str]]) -> list[Reply]:
        """FTP does not promise that a server takes a command before it has answered the last. vsftpd does."""
        if not self.server.is_vsftpd:
            return [await self.ask(*question) for question in questions]
        replies: list[Reply] = []
        batch = bytearray()
        for number, (verb, argument) in enumerate(questions, 1):
            batch += f"{verb} {argument}\r\n".encode("latin-1")
            self.owed += 1
            if len(batch) > _BATCH_BYTES or number == len(questions):
                await self._watched(self.link.write(bytes(batch)))
                batch.clear()
                replies += [await self.reply(asked) for _, asked in questions[len(replies) : number]]
        return replies

    async def send(self, verb: str, argument: str = "") -> None:
        self.owed += 1
        hidden_from = len(verb) if verb in ("PASS", "ACCT") else None
        line = f"{verb} {argument}" if argument else verb
        await self._watched(self.client.command(line, censor_after=hidden_from))

    async def reply(self, argument: str = "") -> Reply:
        code, lines = await self._watched(self.client.parse_response())
        reply = Reply(int(code), tuple(lines), argument)
        self.owed -= reply.code >= 200
        self.heard_at = time.monotonic()
        if reply.code == 421:
            self.lost = True
            raise Passing(f"the server ended the session, saying {reply}")
        return reply

    async def is_alive(self, within: float | None = None) -> bool:
        try:
            async with asyncio.timeout(within):
                await self.ask("NOOP")  # a refusal is as good a sign of life
        except (Passing, TimeoutError):
            self.lost = True
        return not self.lost

    async def set_type(self, letter: str) -> None:
        if self._type != letter:
            if not (reply := await self.ask("TYPE", letter)).ok:
                kind = "binary" if letter == "I" else "ASCII"
                raise EndpointError(f"the server refused {kind} mode, saying {reply}. Check 'transfer_type'")
            self._type = letter

    async def place(self, path: str) -> str:
        """The argument that names this path in the next command."""
        path = posixpath.normpath(path)
        if self.settings.data_sets:
            folder, name = posixpath.split(path)
            if refusal := await self.enter(folder or "."):
                raise EndpointError(f"the server refused to change to {folder}, saying {refusal}")
            return self.spell(name)
        argument = self.spell(shield(path))
        if _MAY_BE_ALTERED.search(argument) and (habit := await self._alteration(argument)):
            raise EndpointError(f"this server {habit}. Rename the file")
        if not path.startswith("/"):
            await self._go_home()
        return argument

    async def enter(self, folder: str) -> Reply | None:
        """Make it the current folder, or return the server's refusal."""
        if folder == "." or self.settings.data_sets:
            await self._go_home()
        if folder == ".":
            return None
        reply = await self.ask(
            "CWD", self.spell(folder) if self.settings.data_sets else await self.place(folder)
        )
        self._away |= reply.ok
        return None if reply.ok else reply

    async def current_folder(self) -> str | None:
        reply = await self.ask("PWD")
        quoted = re.search('"((?:[^"]|"")+)"', reply.lines[-1]) if reply.ok else None
        return quoted[1].replace('""', '"') if quoted and not breaks_command(quoted[1]) else None

    def spell(self, text: str) -> str:
        """Every name passes here on its way into a command."""
        try:
            spelt = text.encode(self.settings.name_encoding, "surrogateescape").decode("latin-1")
        except UnicodeEncodeError:
            raise EndpointError(
                f"the name cannot be written in {self.settings.name_encoding}. Check 'name_encoding'"
            ) from None
        if breaks_command(spelt):
            raise EndpointError("FTP cannot carry a name that holds a line break or NUL. Rename the file")
        return spelt

    def name_of(self, spelt: str) -> str:
        return spelt.encode("latin-1").decode(self.settings.name_encoding, "surrogateescape")

    async def _go_home(self) -> None:
        if self._away:
            if not (self.home and (await self.ask("CWD", self.home)).ok):
                self.lost = True
                raise Passing("the server does not let us return to the login's folder. Write absolute paths")
            self._away = False

    async def _alteration(self, argument: str) -> str | None:
        """What the server would do to this name, and so act on another file."""
        if "ESTA" in self.server.features and _REPLACED_BY_PURE_FTPD.search(argument):  # only it has ESTA
            return "puts '_' for control characters, and for a space at either end of a name"
        if argument[-1] in string.whitespace and await self._drops(" "):
            return "drops white space from the end of a name"
        if _TELNET_COMMAND.search(argument) and await self._drops("\xff\xf4"):
            return "takes the byte 0xFF in a name for a Telnet command"
        return None

    async def _drops(self, text: str) -> bool:
        """It shows that by taking a dot with this text for the current folder."""
        if text not in self.server.drops:
            self.server.drops[text] = (await self.ask("CWD", f".{text}")).ok
            self._away |= self.server.drops[text]
        return self.server.drops[text]

    async def _watched(self, exchange: Awaitable[T]) -> T:
        try:
            return await exchange
        except Passing:
            self.lost = True
            raise
