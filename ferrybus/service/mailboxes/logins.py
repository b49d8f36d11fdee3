"""Who may come in, and who is in."""

import asyncio
import hmac
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from ferrybus.bus.events import Event
from ferrybus.bus.store import LogError, LogStore
from ferrybus.config.mailbox_keys import TOKEN_HASH, Credentials
from ferrybus.foundation.addresses import is_among
from ferrybus.service.accounts.passwords import LONGEST, is_password
from ferrybus.service.accounts.records import digest
from ferrybus.service.accounts.throttle import Throttle, TooManyAttempts
from ferrybus.service.mailboxes.mailbox import Mailbox
from ferrybus.service.mailboxes.records import Visitor

_MOST_SESSIONS = 1000  # of all accounts: the transfers need file descriptors too

Proof = bytes | str  # a public key, or the hash of a password or token


class Account(NamedTuple):
    mailbox: Mailbox
    credentials: Credentials

    def allows(self, address: str) -> bool:
        networks = self.mailbox.settings.addresses
        return networks is None or is_among(address, networks)

    def admits(self, proof: Proof, address: str) -> bool:
        keys, password, tokens = self.credentials
        return self.allows(address) and (proof in keys or proof in tokens or proof == password)


@dataclass(eq=False)
class Login:
    mailbox: Mailbox
    visitor: Visitor
    proof: Proof
    end: Callable[[], object]  # breaks it off
    last_active: float = field(default_factory=time.monotonic)


class TooManySessions(Exception):
    pass


def token_hash(token: str) -> str:
    return TOKEN_HASH + digest(token)


class Logins:
    def __init__(self, log: LogStore) -> None:
        self.accounts: dict[str, Account] = {}
        self.throttle = Throttle()
        self._log = log
        self._present: set[Login] = set()
        self._one_guess_at_a_time = asyncio.Lock()
        # A client may open many connections at once, and a hash takes a tenth of a second for each.
        self._salt, self._known_passwords = os.urandom(32), dict[str, bytes]()

    def admits(self, name: str, proof: Proof, address: str) -> bool:
        return name in self.accounts and self.accounts[name].admits(proof, address)

    async def check_password(self, name: str, password: str, address: str) -> Proof | None:
        """An unknown name and a foreign address take as long as a wrong password."""
        account = self.accounts.get(name)
        hashed = account.credentials.password_hash if account and account.allows(address) else None
        quick = hmac.digest(self._salt, password.encode(errors="surrogatepass"), "sha256")
        async with self._one_guess_at_a_time:
            charges = self.throttle.of_stranger(hashed or "", address)
            with suppress(TooManyAttempts, PermissionError), self.throttle.attempt(charges):
                is_known = hmac.compare_digest(quick, self._known_passwords.get(hashed or "", b""))
                if not (is_known or await is_password(password[: LONGEST + 1], hashed)) or not hashed:
                    raise PermissionError  # which the throttle counts
                self._known_passwords[hashed] = quick
                return hashed
        return None

    def owner_of(self, proof: Proof, address: str) -> str | None:
        return next((name for name, each in self.accounts.items() if each.admits(proof, address)), None)

    def enter(self, visitor: Visitor, proof: Proof, end: Callable[[], object]) -> Login:
        mailbox = self.accounts[visitor.account].mailbox
        own = sum(each.mailbox is mailbox for each in self._present)
        if own >= mailbox.settings.sessions or len(self._present) >= _MOST_SESSIONS:
            raise TooManySessions("Too many sessions. Close one, or try again later.")
        self._present.add(login := Login(mailbox, visitor, proof, end))
        return login

    def leave(self, login: Login) -> None:
        self._present.discard(login)

    def end_unwanted(self, idle_timeout: float) -> None:
        """Those that are idle, or that the configuration would no longer let in."""
        for login in list(self._present):
            name, address, _ = login.visitor
            is_welcome = (
                self.admits(name, login.proof, address) and self.accounts[name].mailbox is login.mailbox
            )
            if not is_welcome or time.monotonic() > login.last_active + idle_timeout:
                self.leave(login)
                login.end()

    async def record_failure(self, name: str, address: str, protocol: str, why: str) -> None:
        """An unknown name is not recorded: it is often a password in the wrong field."""
        account = self.accounts.get(name)
        if failures := self.throttle.failures_to_record():
            why = (
                "this address is not among its 'addresses'"
                if account and not account.allows(address)
                else why
            )
            who = Visitor(name if account else "an unknown account", address, protocol)
            event = Event(
                type="mailbox.login_failed",
                level="warning",
                message=f"a login of {who} failed: {why}",
                headers={"mailbox": name} if account else {},
                data={"address": address, "protocol": protocol, "failures": failures},
            )
            with suppress(LogError):
                await self._log.append([event])
