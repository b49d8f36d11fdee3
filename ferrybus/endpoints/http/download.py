"""A URL as a folder with one file. A new ETag or date only leads to a comparison: the content decides."""

import hashlib
import os
import posixpath
import re
import string
import tempfile
import weakref
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, closing
from datetime import timedelta
from functools import partial
from urllib.parse import quote, unquote, urljoin

from ferrybus.endpoints.base import Entry
from ferrybus.endpoints.errors import EndpointError, Missing, Passing
from ferrybus.endpoints.http.answers import asking_to_wait, hear, refusal_in, time_in
from ferrybus.endpoints.http.client import Client
from ferrybus.endpoints.http.patterns import Filling, split_url
from ferrybus.endpoints.http.settings import HttpSettings
from ferrybus.endpoints.http.wire import Reply
from ferrybus.endpoints.sending import SendingEndpoint
from ferrybus.endpoints.sending_connection import AsFolder
from ferrybus.foundation import clock
from ferrybus.foundation.threads import in_thread

ALWAYS_COMPARED = 2**18  # bytes, which are on their way before a request could be broken off
_SETTLED = timedelta(seconds=60)  # a younger date may also be that of the next version
_MOST_REDIRECTS = 5
_PIECE = 2**20
_PAGE = re.compile(rb"(?i)(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?(<!--[^>]*>\s*)*<(!doctype html|html|head)\b")


class _Copy:
    """It has no name on the disk, and lasts for as long as anyone reads it."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        self._digest = hashlib.sha256()
        weakref.finalize(self, self.file.close)

    @property
    def sha256(self) -> str:
        return self._digest.hexdigest()

    def add(self, chunk: bytes) -> None:
        self._digest.update(chunk)
        self.file.write(chunk)
        self.file.flush()


class Download(AsFolder):
    settings: HttpSettings

    def __init__(self, endpoint: SendingEndpoint, client: Client) -> None:
        super().__init__(endpoint)
        self._client = client
        last = unquote(self.settings.url.shown.rpartition("/")[2])
        self._name = self.settings.file_name or (last if last.strip(".") and "/" not in last else "download")
        self._entry: Entry | None = None
        self._copy: _Copy | None = None

    async def list(self, folder: str) -> Sequence[Entry]:
        """It has neither size nor time, since a change of either would make it a new file."""
        with closing(await self._get()) as reply:
            if reply.status == 204:
                self._entry = self._copy = None
                return []
            revision = _revision_of(reply)
            copy = None if revision else await self._fetch(reply)
        self._copy, self._entry = copy, Entry(self._name, revision=copy.sha256 if copy else revision)
        return [self._entry]

    async def stat(self, path: str) -> Entry:
        """As of the last listing, which is also what `read` gives."""
        if self._entry is None:
            await self.list(".")
        if self._entry is None or posixpath.basename(path) != self._name:
            raise Missing("no such file")
        return self._entry

    async def read(
        self, path: str, *, offset: int = 0, size: int | None = None
    ) -> AsyncGenerator[bytes, None]:
        await self.stat(path)
        if not (copy := self._copy):
            with closing(await self._get()) as reply:
                if reply.status == 204:
                    raise Passing("the file has just gone")
                copy = self._copy = await self._fetch(reply)
        while chunk := await in_thread(partial(os.pread, copy.file.fileno(), _PIECE, offset)):
            offset += len(chunk)
            yield chunk

    async def close(self) -> None:
        self._entry = self._copy = None
        await super().close()

    async def _get(self) -> Reply:
        settings, filling = self.settings, Filling({})
        origin, url = settings.url.origin, filling.url(settings.url, settings.query)
        for _ in range(_MOST_REDIRECTS + 1):
            if origin == settings.url.origin:
                reply = await self._client.ask("GET", url, self._client.own_headers(filling))
            else:
                reply = await self._client.ask_elsewhere(origin, url)
            if reply.status in (200, 204):
                return reply
            with closing(reply):
                said = await hear(reply, self._client.without_secrets)
            if reply.status in (408, 425, 429) or reply.status >= 500:
                raise asking_to_wait(Passing(f"the server answered {said}"), said)
            if reply.status not in (301, 302, 303, 307, 308) or not said.location:
                raise refusal_in(said)
            origin, url = _onward(url, reply.headers["location"], said.location)
        raise EndpointError(f"it redirects over {_MOST_REDIRECTS} times. Check 'url' and the login.")

    async def _fetch(self, reply: Reply) -> _Copy:
        """Where only the connection's end marks the body's, a second download must show that it was whole."""
        copy = await self._store(reply)
        if not reply.headers.keys() & {"content-length", "transfer-encoding"}:
            with closing(await self._get()) as again:
                if (await self._store(again)).sha256 != copy.sha256:
                    raise Passing(
                        "the server states no length, and two downloads differ, so one may be cut off."
                    )
        return copy

    async def _store(self, reply: Reply) -> _Copy:
        is_packed = reply.headers.get("content-encoding", "identity").lower() != "identity"
        if is_packed and not self._name.lower().endswith("gz"):
            raise EndpointError(
                "the server compresses it unasked. End 'file_name' in .gz, and add a step to unpack it."
            )
        copy, size = _Copy(), 0
        async with aclosing(reply.chunks()) as chunks:
            async for chunk in chunks:
                if not size and _PAGE.match(chunk[:4096]) and not re.search(r"(?i)\.x?html?$", self._name):
                    raise EndpointError(
                        "this is a web page, such as a login form. If it is the file, end 'file_name' in .html."
                    )
                if (size := size + len(chunk)) > self.settings.max_size:
                    raise EndpointError(f"it has over {self.settings.max_size:,} bytes. Raise 'max_size'.")
                await in_thread(partial(copy.add, chunk))
        return copy


def _revision_of(reply: Reply) -> str | None:
    """What spares the download of a large file. It ends with the day, in case the server fails to change it."""
    headers, now = reply.headers, time_in(reply, "date") or clock.now()
    length, modified = int(headers.get("content-length", 0)), time_in(reply, "last-modified")
    if length <= ALWAYS_COMPARED or not (now - modified > _SETTLED if modified else "etag" in headers):
        return None
    facts = f"{headers.get('etag')} {modified} {length} {clock.now():%F}"
    return hashlib.sha256(facts.encode()).hexdigest()[:32]


def _onward(url: str, location: str, shown: str) -> tuple[str, str]:
    try:
        whole = urljoin(url, quote(location, string.punctuation, "latin-1"))
        origin, rest = split_url(whole.partition("#")[0])
    except ValueError:
        raise EndpointError(f"it redirects to {shown}, which is no URL that can be fetched.") from None
    if url.startswith("https:") and not origin.startswith("https:"):
        raise EndpointError(f"it redirects to {shown}, which is not protected by TLS.")
    return origin, origin + rest
