"""The endpoint: it checks its settings, and lends each operation a session from the pool."""

import posixpath
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ferrybus.endpoints.base import Ability, Entry, FolderEndpoint, Wanted
from ferrybus.endpoints.errors import EndpointError, Unsupported
from ferrybus.endpoints.ftp import changes
from ferrybus.endpoints.ftp.data_sets import DataSetView
from ferrybus.endpoints.ftp.download import download
from ferrybus.endpoints.ftp.pool import Pool
from ferrybus.endpoints.ftp.renames import Renames
from ferrybus.endpoints.ftp.replies import Reply
from ferrybus.endpoints.ftp.settings import FtpSettings
from ferrybus.endpoints.ftp.tls import make_context
from ferrybus.endpoints.ftp.together import Together
from ferrybus.endpoints.ftp.upload import Upload
from ferrybus.endpoints.ftp.view import View
from ferrybus.endpoints.offset_trial import OffsetTrial
from ferrybus.endpoints.proxy import host_and_port
from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.names import OWN_PREFIX, name_of
from ferrybus.foundation.references import UnresolvedReference

if TYPE_CHECKING:
    from ferrybus.endpoints.ftp.login import Login
    from ferrybus.endpoints.ftp.session import FtpSession


class FtpEndpoint(FolderEndpoint):
    """A folder on an FTP server, with or without TLS."""

    settings: FtpSettings
    records_settings = True
    other_login_files: Sequence[Path] = ()

    def __init__(self, settings: FtpSettings) -> None:
        super().__init__(settings)
        self.exact_sizes = settings.exact_sizes
        self._login: Login | None = None
        self._pool = Pool(self._log_in, limit=settings.sessions, keep_alive=settings.keep_alive)
        self._view = DataSetView() if settings.data_sets else View()
        self._upload = partial(Upload, self._pool, self._view)
        self._together = Together(self._pool)
        self._renames = Renames(self._pool, self._view, settings.sessions)
        self._trial = OffsetTrial(self)

    @property
    def address(self) -> str:
        return f"ftp://{self.settings.user}@{host_and_port(self.settings.host, self.settings.control_port)}"

    @property
    def files_in_flight(self) -> int:
        return self.settings.sessions

    @property
    def small_files_in_flight(self) -> int:
        """They take turns at the sessions, and share commits and syncs meanwhile."""
        return 32 * self.settings.sessions

    @property
    def keep_open(self) -> float:
        return self.settings.keep_open

    @property
    def is_resting(self) -> bool:
        return self._pool.is_resting

    async def rest(self) -> bool:
        return await self._pool.rest()

    def can(self, operation: Ability) -> bool:
        return {"rename": not self.settings.data_sets, "resume": self.exact_sizes}.get(operation, True)

    def absolute(self, path: str) -> str:
        """A relative path starts in the folder of the login, which not every server calls `~`."""
        first, slash, rest = path.partition("/")
        return posixpath.normpath(f".{slash}{rest}" if first == "~" else path)

    def check(self) -> None:
        settings = self.settings
        for keys, has_effect, advice in (
            (("ca_file", "fingerprint", "client_cert"), settings.tls != "none", "with 'tls: none'"),
            (("legacy_algorithms",), settings.tls != "none", "with 'tls: none'"),
            (("ca_file",), not settings.fingerprint, "beside 'fingerprint'"),
            (("client_key", "passphrase"), settings.client_cert, "without 'client_cert'"),
            (("active_address", "active_ports"), settings.mode == "active", "without 'mode: active'"),
        ):
            for key in keys:
                if getattr(settings, key) and not has_effect:
                    raise SettingError(key, f"this has no effect {advice}. Change one of them.")
        if settings.route and settings.mode == "active":
            raise SettingError("mode", "a server cannot connect back through 'proxy'. Set 'mode: passive'.")
        if settings.ca_file or settings.client_cert:
            with suppress(UnresolvedReference):  # a secret need not have a value until it is used
                make_context(settings)

    async def peer_certificate(self) -> bytes | None:
        from ferrybus.endpoints.ftp.login import Login

        return None if self.settings.tls == "none" else await Login(self.settings).fetch_certificate()

    async def close(self) -> None:
        await self._renames.close()
        await self._pool.close()

    async def list(self, folder: str) -> Sequence[Entry]:
        return await self.list_selected(folder, lambda _: True)

    async def list_selected(self, folder: str, wanted: Wanted) -> Sequence[Entry]:
        async with self._pool.session() as session:
            return await self._view.list(session, folder, wanted)

    async def stat(self, path: str) -> Entry:
        replies = await self._ask_with_others(("SIZE", path), ("MDTM", path))
        if replies and (entry := self._view.from_size_and_time(path, *replies)):
            return entry
        async with self._pool.session() as session:
            return await self._view.stat(session, path)

    async def real_path(self, folder: str) -> str:
        if self.settings.data_sets:
            return folder
        async with self._pool.session() as session:
            if refusal := await session.enter(folder):
                raise EndpointError(f"the server refused to change to it, saying {refusal}")
            return session.name_of(await session.current_folder() or "") or folder

    def read(self, path: str, *, offset: int = 0, size: int | None = None) -> AsyncGenerator[bytes, None]:
        return download(self._pool, self._view, path, offset, size, exact=self.exact_sizes)

    async def write(self, path: str, chunks: AsyncIterator[bytes], *, replace: bool) -> int | None:
        upload = self._upload(path, "replace" if replace else "create")
        if not replace and name_of(path).startswith(OWN_PREFIX):  # nobody else makes such a name meanwhile
            replies = await self._ask_with_others(("SIZE", path))
            upload.has_looked = bool(replies) and self._view.shows_free(path, replies[0])
        stored = await upload.send(chunks)
        if upload.owes_size:
            with suppress(EndpointError):  # the file is acknowledged, whatever happens now
                return (await self.stat(path)).size
        return stored

    async def append(self, path: str, chunks: AsyncIterator[bytes]) -> None:
        if not (self.settings.trust_append or self.settings.data_sets or await self._is_vsftpd()):
            await self._trial.require("append", path)
        await self._upload(path, "append").send(chunks)

    async def resume(self, path: str, offset: int, chunks: AsyncIterator[bytes]) -> int | None:
        if not self.can("resume"):
            raise Unsupported("a write cannot be resumed where sizes are not exact")
        if not await self._is_vsftpd():
            await self._trial.require("resume", path)
        return await self._upload(path, "resume", offset).send(chunks)

    async def rename(self, source: str, target: str, *, replace: bool) -> None:
        if not self.can("rename"):
            raise Unsupported("data sets are not renamed")
        # Without `replace` it goes alone, so that nothing comes between the look at the target and the rename.
        if not replace and self._takes_flights and not self._pool.is_feeding:
            await self._renames.rename(source, target)
            return
        replies = await self._ask_with_others(("RNFR", source), ("RNTO", target)) if replace else ()
        if replies and changes.is_renamed(replies):
            return
        async with self._pool.session() as session:
            if replies:
                await changes.require_renamed(session, self._view, replies, source, target, replace=replace)
            else:
                await changes.rename(session, self._view, source, target, replace=replace)

    async def remove(self, path: str) -> None:
        replies = await self._ask_with_others(("DELE", path))
        if replies and replies[0].ok:
            return
        async with self._pool.session() as session:
            if replies:
                raise await self._view.why_refused(session, replies[0], path)
            await changes.remove(session, self._view, path)

    async def make_folder(self, path: str) -> None:
        if not self.settings.data_sets:
            async with self._pool.session() as session:
                await changes.make_folder(session, path)

    async def set_modified(self, path: str, modified_ns: int) -> None:
        async with self._pool.session() as session:
            await changes.set_modified(session, self._view, path, modified_ns)

    async def _is_vsftpd(self) -> bool:
        async with self._pool.session() as session:
            return session.server.is_vsftpd

    async def _ask_with_others(self, *commands: tuple[str, str]) -> Sequence[Reply]:
        """No replies where each file must ask for itself."""
        return await self._together.ask(*commands) if self._takes_flights else ()

    @property
    def _takes_flights(self) -> bool:
        """Whether the server is known to be a usual vsftpd, which takes several commands in one go."""
        server = self._login and self._login.server
        if not (server and server.is_vsftpd) or self.settings.data_sets:
            return False
        return "MLST" in server.unknown and "MDTM" not in server.unknown

    async def _log_in(self, alone: bool) -> "FtpSession":
        from ferrybus.endpoints.ftp.login import Login

        self._login = self._login or Login(self.settings)
        return await self._login.open(alone=alone)
