"""Matching replies with sent files.

Any process may do it, under one lease. What it concludes from a page of events is committed together with its place in
the log, so each event counts once, whatever is killed when. It needs no configuration: the events have all of it.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime

from ferrybus.bus.event_types import ReplyEvent
from ferrybus.bus.events import Event, Level
from ferrybus.bus.store import PAGE, Lease, LogStore, Mark
from ferrybus.bus.wire import ENGINE_SOURCE
from ferrybus.foundation import clock
from ferrybus.transfer.record.reply_events import Answer
from ferrybus.transfer.replies.records import DUE, HEARD, WAITS, Heard, Ruled, Wait, folder_of_key
from ferrybus.transfer.replies.ruling import fingerprint, is_stale, rank_of, rule
from ferrybus.transfer.replies.standing import MATCHING, Subject, count_mark

_READ = (
    ReplyEvent.EXPECTED,
    ReplyEvent.AWAITED,
    ReplyEvent.CALLED_OFF,
    ReplyEvent.RECEIVED,
    ReplyEvent.SETTLED,
)
_TYPES = {"accepted": ReplyEvent.ACCEPTED, "refused": ReplyEvent.REFUSED, "unclear": ReplyEvent.UNCLEAR}
_AT_ONCE = 500  # replies, or other events, in one commit
_HASHES_KEPT = 20
_HEARD_FOR = 90 * 86400


async def has_work(log: LogStore) -> bool:
    return bool(await log.read(after=await _place(log), types=_READ, limit=1) or await _due(log, 1))


async def match(log: LogStore, lease: Lease, renamed: Mapping[str, str]) -> list[Event]:
    """Returns the events that it has recorded. `renamed` gives the present names for transfers' former ones."""
    place, found = await _place(log), list[Event]()
    page = _Page(log, lease, lambda name: renamed.get(name, name))
    while True:
        due = await _due(log, _AT_ONCE)  # first, so that each reply that came in time is among the events
        events = await log.read(after=place, types=_READ, limit=_AT_ONCE)
        for event in events:
            if event.source == ENGINE_SOURCE:
                await page.take_in(event)
            place = event.position
            if page.is_full:
                found += await page.commit(place)
        if len(events) < _AT_ONCE:
            for name in due:
                await page.expire(name)
        if not (events or due):
            return found
        found += await page.commit(place)


async def forget_old(log: LogStore, lease: Lease) -> None:
    """For the log cleaner. A trouble stays open until it is settled, also after its wait is forgotten."""
    now = clock.now().timestamp()
    for prefix in (WAITS, HEARD):
        name = ""
        while marks := await log.marks(prefix, after=name, limit=PAGE):
            name = list(marks)[-1]
            over = (key for key, each in marks.items() if each["expires"] < now)
            if old := [
                key for key in over if marks[key].get("phase") != "waiting" and not marks[key].get("early")
            ]:
                await log.append([], lease=lease, marks=dict.fromkeys(old))


async def _place(log: LogStore) -> int:
    return int((await log.mark(MATCHING) or {}).get("position", 0))


async def _due(log: LogStore, limit: int) -> list[str]:
    now = clock.now().timestamp()
    return [name for name, mark in (await log.marks(DUE, limit=limit)).items() if mark["at"] <= now]


class _Page:
    """The changes for one commit."""

    def __init__(self, log: LogStore, lease: Lease, present_name: Callable[[str], str]) -> None:
        self._log, self._lease, self._present_name = log, lease, present_name
        self._events: list[Event] = []
        self._marks: dict[str, Mark | None] = {}
        self._waits: defaultdict[str, dict[str, Wait | None]] = defaultdict(dict)  # by key, then by mark
        self._counts = Counter[str]()

    @property
    def is_full(self) -> bool:
        return len(self._events) >= _AT_ONCE

    async def commit(self, place: int) -> list[Event]:
        events, marks = self._events, self._marks | {MATCHING: {"position": place}}
        for waits in self._waits.values():
            marks |= {name: each.as_mark() if each else None for name, each in waits.items()}
        for transfer_id, change in self._counts.items():
            total = (await self._log.mark(count_mark(transfer_id)) or {}).get("count", 0) + change
            marks[count_mark(transfer_id)] = {"count": total} if total else None
        await self._log.append(events, lease=self._lease, marks=marks)
        self._events, self._marks, self._waits, self._counts = [], {}, defaultdict(dict), Counter()
        return events

    async def take_in(self, event: Event) -> None:
        if event.type == ReplyEvent.RECEIVED:
            for heard in Heard.all_in(event):
                if not (heard.mark in self._marks or await self._log.mark(heard.mark)):
                    self._marks[heard.mark] = {"expires": clock.now().timestamp() + _HEARD_FOR}
                    await self._hear(heard)
            return
        if event.type == ReplyEvent.SETTLED:
            name = folder_of_key(event.data["key"]) + Subject.of_trouble(event).id
            if event.data["decision"] == "refused" and (settled := await self._wait(name)):
                settled.is_given_up = True
                self._keep(settled)
            return
        named = Wait.named_by(event)
        wait = await self._wait(named.mark) or named
        if wait.phase != "staged":
            return
        if event.type == ReplyEvent.EXPECTED:
            self._keep(wait)
            return
        early, wait.early = wait.early, []
        if event.type == ReplyEvent.AWAITED:
            wait.file, wait.expires, wait.phase = named.file, named.expires, "waiting"
            wait.due = event.time.timestamp() + wait.question.within
            self._marks[wait.due_mark] = {"at": wait.due}
            self._counts[wait.file.transfer_id] += 1
            self._keep(wait)
        else:
            self._forget(wait)
        for heard in early:  # if it did not go, they were for another file, or for none
            await self._hear(heard)

    async def expire(self, due_mark: str) -> None:
        self._marks[due_mark] = None
        wait = await self._wait(WAITS + due_mark.removeprefix(DUE).partition("/")[2])
        if wait and wait.phase == "waiting":
            self._stop_waiting(wait)
            wait.phase, fetcher = "overdue", self._present_name(wait.question.fetcher)
            due = datetime.fromtimestamp(wait.due, UTC).astimezone()
            reason = f"no reply that settles it had come through {fetcher} by {due:%Y-%m-%d %H:%M %Z}"
            self._say(wait, ReplyEvent.OVERDUE, "overdue", reason)
            self._keep(wait)

    async def _hear(self, heard: Heard) -> None:
        is_matched = False
        for key in dict.fromkeys(each.key for each in heard.answers if each.key):
            receivers = defaultdict[object, list[tuple[Wait, Answer]]](list)
            for wait in await self._waits_for(key):
                if answer := self._answer_to(wait, heard):
                    question = wait.question
                    receivers[answer.transfer, answer.route, question.member].append((wait, answer))
            for sent in receivers.values():
                self._answer_files(sent, heard)
                is_matched = True
        if not is_matched:
            self._unmatched(heard)

    def _answer_to(self, wait: Wait, heard: Heard) -> Answer | None:
        """None if the reply cannot be to that delivery. One member of a group does not answer for another."""
        question, headers, name = wait.question, heard.file.headers, self._present_name
        if (
            heard.position < wait.staged_at
            or name(question.fetcher) != name(headers["transfer"])
            or question.member not in ("", headers.get("member"))
        ):
            return None
        sender = name(wait.file.headers["transfer"])
        own = [each for each in heard.answers if name(each.transfer) == sender and each.key == question.key]
        for each in own:
            if each.route == question.route:
                return each
        # Its route has been renamed or removed, or the transfer has got routes.
        return own[0] if len(own) == 1 and question.route not in own[0].routes else None

    def _answer_files(self, sent: Sequence[tuple[Wait, Answer]], heard: Heard) -> None:
        """The files that one receiver was sent under one key. Those that have no answer yet come first."""
        answered = [each for each in sent if each[0].phase == "answered"]
        # It is not for a file that went after a later reply had come.
        overtaken_at = [wait.answered_at for wait, answer in answered if is_stale(wait, heard, answer)]
        waiting = [
            (wait, answer)
            for wait, answer in sent
            if wait.phase != "answered" and all(wait.staged_at < each for each in overtaken_at)
        ]
        chosen = waiting or answered
        files = len({wait.file.headers["pickup"] for wait, _ in chosen})
        for wait, answer in chosen:
            if wait.phase != "staged":
                self._answer(wait, heard, answer, files)
            elif heard not in wait.early:
                wait.early.append(heard)
                message = f"{_reply(heard, answer)} has come, and counts once the delivery is on record"
                self._note(wait, message, "info")
            self._keep(wait)
        # From now on the key stands for these files, and no longer for those that were answered before they went.
        if newly := [wait for wait, _ in waiting if wait.phase == "answered"]:
            since, own = (
                min(each.staged_at for each in newly),
                {each.file.headers["pickup"] for each in newly},
            )
            for wait, _ in sent:
                if 0 < wait.answered_at < since and wait.file.headers["pickup"] not in own:
                    for each in newly:
                        each.seen = [*wait.seen, *each.seen][-_HASHES_KEPT:]
                    self._forget(wait)

    def _answer(self, wait: Wait, heard: Heard, answer: Answer, files: int) -> None:
        verdict, remark, counts = rule(wait, heard, answer)
        before, reply, seen = wait.ruled, _reply(heard, answer), fingerprint(heard, answer)
        by_file = heard.file.headers["pickup"]
        if verdict:
            shared = f"{files:,} files have this key" if files > 1 else ""
            unnamed = "no condition fits it" if answer.verdict == "unclear" else ""
            given_up = "someone had settled the file as refused" if wait.is_given_up else ""
            reason = "; ".join(filter(None, (reply, unnamed, remark, shared, given_up)))
            # An error is mailed. Someone may have sent the file anew, so that the receiver now has it twice.
            level: Level = "error" if given_up else "info"
            self._say(wait, _TYPES[verdict], verdict, reason, level, by_file=by_file)
            self._stop_waiting(wait)
            wait.is_given_up = False
            wait.phase, wait.answered_at = "answered", wait.answered_at or heard.position
            wait.expires = clock.now().timestamp() + wait.question.remember
        elif seen not in wait.seen:
            disagrees = before and answer.verdict not in ("pending", before.verdict)
            # In their right order the refusal would have been mailed. It may be of one payment in the file.
            level = "error" if answer.verdict == "refused" else "warning"
            self._note(wait, f"{reply} has come, but {remark}", level if disagrees else "info")
        if counts:
            files = max(files, before.files if before else 0)
            rank = rank_of(heard, answer)
            wait.ruled = Ruled(answer.verdict, answer.is_ranked, rank, files, by_file)
        wait.was_refused |= answer.verdict == "refused"
        wait.seen = [*(each for each in wait.seen if each != seen), seen][-_HASHES_KEPT:]

    def _unmatched(self, heard: Heard) -> None:
        answer = next((each for each in heard.answers if each.key), heard.answers[0])
        reason = f"it has no value for '{answer.key_name}'"
        if answer.key:
            reason = f"no sent file with {answer.key_name}={answer.key} is known"
        reason += f"; it says {answer.says}" if answer.says else ""
        data = {"reason": reason, "key": answer.key}
        self._events.append(
            self._renamed(heard.file).event(ReplyEvent.UNMATCHED, f"unmatched: {reason}", data)
        )

    def _say(self, wait: Wait, type: str, word: str, reason: str, level: Level = "info", **more: str) -> None:
        question = wait.question
        receiver = "/".join(filter(None, (question.route, question.member)))
        reason += f" ({question.key_name}={question.key}{f', sent to {receiver}' if receiver else ''})"
        data = {"of": wait.delivery, "key": question.key, "reason": reason, **more}
        self._events.append(self._renamed(wait.file).event(type, f"{word}: {reason}", data, level))

    def _note(self, wait: Wait, message: str, level: Level) -> None:
        data = {"of": wait.delivery, "key": wait.question.key}
        self._events.append(self._renamed(wait.file).event(ReplyEvent.NOTED, message, data, level))

    def _renamed(self, file: Subject) -> Subject:
        return file._replace(
            headers={**file.headers, "transfer": self._present_name(file.headers["transfer"])}
        )

    def _stop_waiting(self, wait: Wait) -> None:
        if wait.phase == "waiting":
            self._marks[wait.due_mark] = None
            self._counts[wait.file.transfer_id] -= 1

    def _keep(self, wait: Wait) -> None:
        self._waits[folder_of_key(wait.question.key)][wait.mark] = wait

    def _forget(self, wait: Wait) -> None:
        self._waits[folder_of_key(wait.question.key)][wait.mark] = None

    async def _wait(self, name: str) -> Wait | None:
        if name in (changed := self._waits[name.rsplit("/", 2)[0] + "/"]):
            return changed[name]
        mark = await self._log.mark(name)
        return Wait.from_mark(mark) if mark else None

    async def _waits_for(self, key: str) -> Iterator[Wait]:
        folder = folder_of_key(key)
        stored = {name: Wait.from_mark(mark) for name, mark in (await self._log.marks(folder)).items()}
        return filter(None, (stored | self._waits[folder]).values())


def _reply(heard: Heard, answer: Answer) -> str:
    return f"the reply {heard.file.headers['file']}" + (f" [{answer.says}]" if answer.says else "")
