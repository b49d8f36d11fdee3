"""A URL as a folder with one file. A new ETag or date only leads to a comparison: the content decides.

Macros in the URL make the folder's path. So each date is a folder of its own, and gets a last look as folders do.
"""

import hashlib
import os
import posixpath
import re
import string
import tempfile
import weakref
import zlib
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, closing
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from urllib.parse import quote, unquote, urljoin

from ferrybus.endpoints.base import Entry
from ferrybus.endpoints.errors import Denied, EndpointError, Missing, Passing
from ferrybus.endpoints.http.answers import asking_to_wait, hear, refusal_in, time_in
from ferrybus.endpoints.http.client import Client
from ferrybus.endpoints.http.patterns import Filling, split_url
from ferrybus.endpoints.http.settings import HttpSettings
from ferrybus.endpoints.http.wire import Reply
from ferrybus.endpoints.sending import SendingEndpoint
from ferrybus.endpoints.sending_connection import Fetching
from ferrybus.foundation import clock
from ferrybus.foundation.macros import RUN_MACRO
from ferrybus.foundation.names import folder_of
from ferrybus.foundation.text import printable
from ferrybus.foundation.threads import in_thread

ALWAYS_COMPARED = 2**18  # bytes, which are on their way before a request could be broken off
_SETTLED = timedelta(seconds=60)  # a younger date may also be that of the next version
_MOST_REDIRECTS = 5
_PIECE = 2**20
_GZIP = 16 + zlib.MAX_WBITS
_MOST_VERSIONS = 8  # that are kept at hand, for a connection that outlasts its runs
_BETWEEN = "/,/"  # two macros in a folder's path
_PAGE = re.compile(rb"(?i)(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?(<!--[^>]*>\s*)*<(!doctype html|html|head)\b")


class _Copy:
    """It has no name on the disk, and lasts for as long as anyone reads it."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        self.size = 0
        self._digest = hashlib.sha256()
        weakref.finalize(self, self.file.close)

    @property
    def sha256(self) -> str:
        return self._digest.hexdigest()

    def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        self._digest.update(chunk)
        self.file.write(chunk)
        self.file.flush()


@dataclass
class _Version:
    entry: Entry
    copy: _Copy | None  # once it has been downloaded


class Download(Fetching):
    settings: HttpSettings

    def __init__(self, endpoint: SendingEndpoint, client: Client) -> None:
        super().__init__(endpoint)
        self._client = client
        self._versions: dict[str, _Version] = {}  # by folder, as last listed

    async def list(self, folder: str) -> Sequence[Entry]:
        """Its revision is its SHA-256. It has neither size nor time, as a change of either would make a new file."""
        self._versions.pop(folder, None)
        whose = _digest(folder, clock.now().date())  # it ends with the day, in case the ETag is stuck
        known = self._receiver.notes.get("fetched", {})
        known = known if known.get("whose") == whose else {}
        with closing(await self._get(folder, known.get("etag", ""))) as reply:
            if reply.status == 204:
                return []
            etag, modified = _marks_of(reply)
            marks = _digest(etag, modified, reply.headers.get("content-length"))
            if reply.status == 304 or marks == known.get("marks"):
                copy, revision = None, known["revision"]
            else:
                copy = await self._fetch(folder, reply)
                revision = copy.sha256
                if (etag or modified) and copy.size > ALWAYS_COMPARED:
                    fetched = {"whose": whose, "etag": etag, "marks": marks, "revision": revision}
                    self._receiver.notes["fetched"] = fetched
                elif known:
                    self._receiver.notes["fetched"] = {}
        entry = Entry(self._name(folder), revision=revision)
        self._versions = dict([*self._versions.items(), (folder, _Version(entry, copy))][-_MOST_VERSIONS:])
        return [entry]

    async def stat(self, path: str) -> Entry:
        """As of the last listing, which is also what `read` gives."""
        if (folder := folder_of(path)) not in self._versions:
            await self.list(folder)
        if folder not in self._versions or posixpath.basename(path) != self._name(folder):
            raise Missing("no such file")
        return self._versions[folder].entry

    async def read(
        self, path: str, *, offset: int = 0, size: int | None = None
    ) -> AsyncGenerator[bytes, None]:
        await self.stat(path)
        version = self._versions[folder := folder_of(path)]
        if not (copy := version.copy):
            with closing(await self._get(folder)) as reply:
                if reply.status == 204:
                    raise Passing("the file has just gone")
                copy = version.copy = await self._fetch(folder, reply)
        while chunk := await in_thread(partial(os.pread, copy.file.fileno(), _PIECE, offset)):
            offset += len(chunk)
            yield chunk

    async def close(self) -> None:
        self._versions.clear()
        await super().close()

    def _filling(self, folder: str) -> Filling:
        macros, texts = self.settings.macros_in_url, folder.split(_BETWEEN) if folder != "." else []
        if len(macros) != len(texts):
            raise Missing("its URL had other macros")
        return Filling(dict(zip(macros, (each.removeprefix("=") for each in texts), strict=True)))

    def _name(self, folder: str) -> str:
        last = unquote(self._filling(folder).text(self.settings.url.shown)).rpartition("/")[2]
        return self.settings.file_name or (last if last.strip(".") else "download")

    async def _get(self, folder: str, unless_etag: str = "") -> Reply:
        await self._receiver.wait_as_asked()
        settings, client = self.settings, self._client
        origin, url = settings.url.origin, self._filling(folder).url(settings.url, settings.query)
        conditions = {"if-none-match": unless_etag} if unless_etag else {}
        for _ in range(_MOST_REDIRECTS + 1):
            if origin == settings.url.origin:
                reply = await client.ask("GET", url, client.own_headers(Filling({})) | conditions)
            else:
                reply = await client.ask_elsewhere(origin, url)
            if reply.status in (200, 204) or (reply.status == 304 and conditions):
                return reply
            with closing(reply):
                said = await hear(reply, client.without_secrets)
            if reply.status in (408, 425, 429) or reply.status >= 500:
                raise asking_to_wait(Passing(f"the server answered {said}"), said)
            if reply.status in (404, 410) and settings.macros_in_url:  # that date has no file, or none yet
                raise Missing(f"the server answered {said}")
            if reply.status not in (301, 302, 303, 307, 308) or not said.location:
                raise Denied(str(refusal_in(said)))
            origin, url = _onward(url, reply.headers["location"], said.location)
            conditions = {}  # an ETag is for one URL, and this may be another than last time
        raise EndpointError(f"it redirects over {_MOST_REDIRECTS} times. Check 'url' and the login.")

    async def _fetch(self, folder: str, reply: Reply) -> _Copy:
        """Where only the connection's end marks the body's, a second download must show that it was whole."""
        copy = await self._store(name := self._name(folder), reply)
        if not reply.headers.keys() & {"content-length", "transfer-encoding"}:
            with closing(await self._get(folder)) as again:
                if (await self._store(name, again)).sha256 != copy.sha256:
                    raise Passing(
                        "the server states no length, and two downloads differ, so one may be cut off."
                    )
        return copy

    async def _store(self, name: str, reply: Reply) -> _Copy:
        copy, encoding = _Copy(), reply.headers.get("content-encoding", "identity").lower()
        is_packed = encoding != "identity" and not name.lower().endswith("gz")
        if is_packed and encoding not in ("gzip", "x-gzip"):
            raise EndpointError(f"the server compresses it unasked, with {printable(encoding[:20])}.")
        async with aclosing(reply.chunks()) as chunks:
            async for chunk in _gunzipped(self.paced(chunks)) if is_packed else self.paced(chunks):
                if not copy.size and _PAGE.match(chunk[:4096]) and not re.search(r"(?i)\.x?html?$", name):
                    raise Denied(
                        "this is a web page, such as a login form. If it is the file, end 'file_name' in .html."
                    )
                if copy.size + len(chunk) > self.settings.max_size:
                    raise EndpointError(f"it has over {self.settings.max_size:,} bytes. Raise 'max_size'.")
                await in_thread(partial(copy.add, chunk))
        return copy


def folder_for(settings: HttpSettings) -> str:
    """The = is for a macro that gives nothing. `check_use` refuses those that are left out here."""
    return _BETWEEN.join(f"={each}" for each in settings.macros_in_url if RUN_MACRO.fullmatch(each)) or "."


async def _gunzipped(chunks: AsyncIterator[bytes]) -> AsyncGenerator[bytes, None]:
    """Object stores and CDNs send a file that is stored so to everyone, whatever Accept-Encoding says."""
    member = zlib.decompressobj(_GZIP)
    try:
        async for chunk in chunks:
            rest = chunk
            while rest:
                member = zlib.decompressobj(_GZIP) if member.eof else member
                yield member.decompress(rest, _PIECE)
                rest = member.unused_data if member.eof else member.unconsumed_tail
        yield member.flush()
    except zlib.error:
        raise Passing("the server says that it is gzip, but it cannot be unpacked.") from None
    if not member.eof:
        raise Passing("its gzip data is cut off.")


def _marks_of(reply: Reply) -> tuple[str, datetime | None]:
    """The ETag and the date, if they can tell this version from the next.

    Only the ETag makes a condition. If-Modified-Since would hide a file that is replaced by an older one.
    """
    etag, modified = reply.headers.get("etag", ""), time_in(reply, "last-modified")
    if modified and (time_in(reply, "date") or clock.now()) - modified <= _SETTLED:
        return "", None
    return etag if re.fullmatch(r"[ -~]{1,200}", etag) else "", modified


def _digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def _onward(url: str, location: str, shown: str) -> tuple[str, str]:
    try:
        whole = urljoin(url, quote(location, string.punctuation, "latin-1"))
        origin, rest = split_url(whole.partition("#")[0])
    except ValueError:
        raise EndpointError(f"it redirects to {shown}, which is no URL that can be fetched.") from None
    if url.startswith("https:") and not origin.startswith("https:"):
        raise EndpointError(f"it redirects to {shown}, which is not protected by TLS.")
    return origin, origin + rest
