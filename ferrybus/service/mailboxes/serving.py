"""Keeping the mailboxes as the configuration in force has them, and reporting their trouble."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import AsyncExitStack

from ferrybus.bus.store import LogError, LogStore
from ferrybus.config.console_tls import RenewedContext
from ferrybus.config.mailbox_keys import read_credentials
from ferrybus.config.model import Config
from ferrybus.config.sections.console import Address
from ferrybus.config.sections.mailboxes import AccountSettings, MailboxesSettings
from ferrybus.foundation.addresses import CannotListen, listen_on
from ferrybus.foundation.errors import FerrybusError, describe
from ferrybus.foundation.threads import in_daemon_thread
from ferrybus.foundation.waiting import wait_for_stop
from ferrybus.service.mailboxes.logins import Account, Logins
from ferrybus.service.mailboxes.mailbox import Mailbox
from ferrybus.service.mailboxes.readers import Readers
from ferrybus.service.mailboxes.records import Trouble, TroubleReport
from ferrybus.service.storage.opening import open_storage

_LOOK_SECONDS = 0.25


async def keep_serving(
    in_force: Callable[[], Config], notify: Callable[[str], None], stop: asyncio.Event
) -> None:
    """On an event loop of their own, so that a slow disk or a flood of uploads does not hold up the service."""
    ending = threading.Event()
    serving = in_daemon_thread(lambda: asyncio.run(_serve(in_force, notify, ending)))
    serving.add_done_callback(lambda _: stop.set())
    try:
        await wait_for_stop(stop, None)
    finally:
        ending.set()
    await serving


async def end_troubles(log: LogStore, stop: asyncio.Event) -> None:
    """Once there are no mailboxes any more."""
    await TroubleReport(log).update({})
    await stop.wait()


async def _serve(
    in_force: Callable[[], Config], notify: Callable[[str], None], ending: threading.Event
) -> None:
    async with open_storage(in_force().home, create=True) as storage, AsyncExitStack() as stack:
        servers = _Servers(storage.log, stack)
        while not ending.is_set():
            try:
                await servers.follow(in_force())
            except LogError as error:
                notify(f"mailboxes: {error}")
            await asyncio.sleep(_LOOK_SECONDS)


class _Servers:
    def __init__(self, log: LogStore, stack: AsyncExitStack) -> None:
        self._log, self._logins, self._report = log, Logins(log), TroubleReport(log)
        self._open = {protocol: AsyncExitStack() for protocol in ("sftp", "https")}
        for each in self._open.values():
            stack.push_async_callback(each.aclose)
        self._open_for: dict[str, object] = {}
        self._read_from: dict[str, AccountSettings] = {}
        self._mailboxes: dict[tuple[object, ...], Mailbox] = {}  # by name and folders
        self._tls: RenewedContext | None = None
        self._readers: Readers | None = None

    async def follow(self, config: Config) -> None:
        """Whatever fails is tried again the next time."""
        if not config.mailboxes:
            return
        settings, accounts, troubles = config.mailboxes.settings, self._logins.accounts, dict[Trouble, str]()
        for name, account in list(accounts.items()):  # first, as this needs neither the log nor the disk
            if (
                name not in settings.accounts
                or settings.accounts[name].folders != account.mailbox.settings.folders
            ):
                del accounts[name]
        if not (self._readers and self._readers.config is config):
            self._readers = Readers(config)
        for name, wanted in settings.accounts.items():
            try:
                await self._follow_account(name, wanted)
                accounts[name].mailbox.room.readers = self._readers
                troubles |= {
                    Trouble(name, kind): text for kind, text in accounts[name].mailbox.troubles().items()
                }
            except (FerrybusError, OSError) as error:
                accounts.pop(name, None)
                troubles[Trouble(name, "closed")] = f"nobody can log in: {describe(error)}"
        self._logins.end_unwanted(settings.idle_timeout)
        for protocol, address in (("sftp", settings.sftp), ("https", settings.https)):
            try:
                await self._follow_server(protocol, address, settings, config)
            except CannotListen as error:
                troubles[Trouble(protocol, "listen")] = f"cannot listen on {address}: {error}"
            except (FerrybusError, OSError) as error:
                troubles[Trouble(protocol, "keys")] = describe(error)
        await self._report.update(troubles)

    async def _follow_account(self, name: str, settings: AccountSettings) -> None:
        if name in self._logins.accounts and self._read_from[name] is settings:
            return
        credentials, key = read_credentials(settings), (name, *settings.folders.items())
        if not (mailbox := self._mailboxes.get(key)):
            await (mailbox := Mailbox(name, settings, self._log)).prepare()
            self._mailboxes[key] = mailbox
        mailbox.settings, mailbox.room.quota = settings, settings.quota
        self._logins.accounts[name], self._read_from[name] = Account(mailbox, credentials), settings

    async def _follow_server(
        self, protocol: str, address: str | None, settings: MailboxesSettings, config: Config
    ) -> None:
        wanted = address and (address, settings.host_keys if protocol == "sftp" else None)
        if wanted == self._open_for.get(protocol):
            if protocol == "https" and address and self._tls and settings.tls:
                await self._tls.catch_up(settings.tls)
            return
        self._open_for[protocol] = None
        await (stack := self._open[protocol]).aclose()
        if not address:
            return
        listener = stack.enter_context(listen_on(Address.parse(address)))
        if protocol == "sftp":
            from ferrybus.service.mailboxes.host_keys import host_keys
            from ferrybus.service.mailboxes.sftp_server import serve_sftp

            await stack.enter_async_context(
                serve_sftp(listener, host_keys(settings, config.state), self._logins)
            )
        else:
            from ferrybus.service.mailboxes.https_server import serve_https

            assert settings.tls
            self._tls = RenewedContext(settings.tls)
            await stack.enter_async_context(serve_https(listener, self._tls.context, self._logins))
        self._open_for[protocol] = wanted
