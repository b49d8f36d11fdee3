"""The folder as a queue. IMAP has no locks, so holding a mail only means that it is not offered again."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from ferrybus.endpoints.errors import EndpointError, LoginFailed, Missing, Passing
from ferrybus.endpoints.imap.attachments import Heading, messages_of
from ferrybus.endpoints.imap.session import PIECE, Session
from ferrybus.endpoints.imap.settings import ImapSettings, Selection
from ferrybus.endpoints.queue import Message, NotYet, Outcome
from ferrybus.foundation.grouping import Grouper
from ferrybus.foundation.references import UnresolvedReference
from ferrybus.foundation.threads import in_daemon_thread

T = TypeVar("T")

_UIDS_AT_ONCE = 500  # servers limit the length of a command


@dataclass(eq=False)
class _Mail:
    uid: int
    outcomes: dict[str, Outcome | None]  # by the id of each of its files
    has_left: bool = False  # by our hand


@dataclass
class _Round:
    """One way through the folder, oldest first."""

    unseen: deque[int]
    chosen: deque[Heading] = field(default_factory=deque)
    is_last: bool = False  # mail was abandoned during it, which another round would only offer again


class Mailbox:
    def __init__(self, settings: ImapSettings) -> None:
        self._settings, self._selection, self._session = settings, Selection(settings), Session(settings)
        self._turn, self._removals = asyncio.Lock(), Grouper(self._remove)
        self._refusal: LoginFailed | None = None
        self._validity: int | None = None
        self._round: _Round | None = None
        self._passed_over: set[int] = set()  # the UIDs of mail that is not for us
        self._held: dict[str, _Mail] = {}

    def holds(self, message: Message) -> bool:
        return message.id in self._held

    async def receive(self, limit: int) -> list[Message]:
        async with self._turn:
            is_last, messages = False, list[Message]()
            try:
                while not messages:
                    if not (self._round and self._session.is_open):
                        self._round, is_last = await self._begin_round(), True
                    if (mails := await self._next_mails(self._round, limit)) is None:
                        is_last, self._round = is_last or self._round.is_last, None
                        if is_last:
                            break
                    for uid, files in (mails or {}).items():
                        # Of two copies of one mail, the second waits until the first has left.
                        if not any(map(self.holds, files)):
                            mail = _Mail(uid, dict.fromkeys(each.id for each in files))
                            self._held |= dict.fromkeys(mail.outcomes, mail)
                            messages += files
            except BaseException:
                self._round = None  # it may have lost some mail on the way
                raise
            return messages

    async def peek(self, limit: int) -> list[Message]:
        async with self._turn:
            await self._select(read_only=True)
            self._round, way = None, _Round(deque(await self._call(self._session.uids)))
            messages: list[Message] = []
            while len(messages) < limit and (mails := await self._next_mails(way, limit)) is not None:
                messages += [each for files in mails.values() for each in files]
            return messages[:limit]

    async def settle(self, message: Message, outcome: Outcome) -> None:
        if (mail := self._held.get(message.id)) is None:
            raise Missing("the mail is no longer at hand")
        if outcome == "abandon":
            if self._round:
                self._round.is_last = True
            self._let_go(mail)
            return
        mail.outcomes[message.id] = outcome
        await asyncio.sleep(0)  # the other files of the mail are often settled at the same moment
        if not mail.has_left:
            if None in mail.outcomes.values():
                raise NotYet("the mail stays until its other files are delivered")
            if "dead_letter" in mail.outcomes.values() and not self._settings.reject_to:
                raise NotYet("the mail stays in its folder, since there is no 'reject_to'")
            await self._removals.submit(mail)
        self._held.pop(message.id, None)
        if not mail.has_left:
            self._let_go(mail)
            raise Missing("someone else has moved the mail")

    async def peer_certificate(self) -> bytes | None:
        return await self._call(self._session.peer_certificate)

    def close(self) -> None:
        self._held.clear()
        self._round = None
        self._session.abort()

    async def _begin_round(self) -> _Round:
        await self._select()
        present = set(await self._call(self._session.uids))
        self._passed_over &= present
        for mail in set(self._held.values()):
            if mail.uid not in present and not mail.has_left:
                self._let_go(mail)
        held = {mail.uid for mail in self._held.values() if not mail.has_left}
        return _Round(deque(sorted(present - held - self._passed_over)))

    async def _next_mails(self, way: _Round, limit: int) -> dict[int, list[Message]] | None:
        """The files of each of the next mails, by UID. None at the end of the round."""
        while way.unseen and not way.chosen:
            uids = [way.unseen.popleft() for _ in range(min(len(way.unseen), _UIDS_AT_ONCE))]
            for heading in await self._call(partial(self._session.headings, uids)):
                if self._selection.takes_mail(heading.sender, heading.subject):
                    way.chosen.append(heading)
                else:
                    self._passed_over.add(heading.uid)
        if not way.chosen:
            return None
        batch = [way.chosen.popleft()]
        room = PIECE - batch[0].size
        while (
            way.chosen and len(batch) < min(limit, _UIDS_AT_ONCE) and (room := room - way.chosen[0].size) > 0
        ):
            batch.append(way.chosen.popleft())
        mails = await self._call(partial(self._download, batch))
        self._passed_over.update(uid for uid, files in mails.items() if not files)
        return mails

    def _download(self, batch: list[Heading]) -> dict[int, list[Message]]:
        largest = self._settings.max_message_size
        wanted, raw = [each.uid for each in batch if each.size <= largest], dict[int, bytes]()
        try:
            raw = self._session.download(wanted, largest)
        except Passing:
            raise
        except EndpointError:  # for one broken mail, a server may refuse them all
            if len(batch) > 1:
                return {uid: files for each in batch for uid, files in self._download([each]).items()}
        missing = [uid for uid in wanted if uid not in raw]
        gone = set(missing) - set(self._session.uids(missing) if missing else ())
        return {
            each.uid: messages_of(each, raw.pop(each.uid, None), self._selection)
            for each in batch
            if each.uid not in gone
        }

    async def _remove(self, mails: list[_Mail]) -> None:
        """Mails that are settled at about the same time share their commands."""
        async with self._turn:
            await self._select()
            held = set(self._held.values())  # only their UIDs are sure to be of this UIDVALIDITY
            by_target: dict[str | None, dict[int, _Mail]] = {}
            for mail in mails:
                if mail in held and not mail.has_left:
                    is_rejected = "dead_letter" in mail.outcomes.values()
                    target = self._settings.reject_to if is_rejected else self._settings.move_to
                    by_target.setdefault(target, {})[mail.uid] = mail
            for target, some in by_target.items():
                if present := await self._call(partial(self._session.uids, list(some))):
                    await self._call(partial(self._session.remove, present, target))
                for uid in present:
                    some[uid].has_left = True

    async def _select(self, *, read_only: bool = False) -> None:
        """It also finds out whether an idle connection still stands."""
        select, validity = partial(self._session.select, read_only=read_only), None
        if self._session.is_open:
            with suppress(Passing):
                validity = await self._call(select)
        if validity is None:
            await self._log_in()
            validity = await self._call(select)
        if validity != self._validity:
            self._validity, self._round = validity, None
            self._held = {id: mail for id, mail in self._held.items() if mail.has_left}
            self._passed_over.clear()

    async def _log_in(self) -> None:
        if self._refusal:
            raise self._refusal
        try:
            await self._call(partial(self._session.open, await self._settings.fetch_token()))
        except (LoginFailed, UnresolvedReference) as error:
            self._refusal = LoginFailed(str(error))
            raise self._refusal from None

    async def _call(self, work: Callable[[], T]) -> T:
        try:
            return await in_daemon_thread(work)
        except asyncio.CancelledError:
            self._session.abort()
            self._session = Session(self._settings)  # the old one's thread may not have ended yet
            raise

    def _let_go(self, mail: _Mail) -> None:
        for id in mail.outcomes:
            if self._held.get(id) is mail:
                del self._held[id]
