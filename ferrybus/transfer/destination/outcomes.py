"""The three ways in which a staged delivery ends: delivered, withdrawn, or in doubt."""

from contextlib import suppress
from typing import Any, NamedTuple

from ferrybus.bus.events import Event, Level
from ferrybus.bus.store import LogError
from ferrybus.endpoints import Denied, EndpointError, Unsupported
from ferrybus.endpoints.connection import Connection
from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.names import folder_of, name_of
from ferrybus.foundation.text import byte_size
from ferrybus.transfer.content.reading import SourceReader
from ferrybus.transfer.context import Run
from ferrybus.transfer.holds import Held, why_late
from ferrybus.transfer.record.state import Delivery, Pickup, Staged


class Attempt(NamedTuple):
    """A delivery that the log has as staged."""

    run: Run
    pickup: Pickup
    delivery: Delivery
    staged: Staged

    @property
    def connection(self) -> Connection:
        return self.run.destination_at(self.staged.endpoint)

    def event(self, type: str, message: str, level: Level = "info", **data: Any) -> Event:
        staged = self.staged
        facts = {"name": name_of(staged.path), "size": staged.size, "sha256": staged.sha256}
        place = {"delivery": self.delivery.key, "attempt": staged.attempt, "path": staged.path}
        return self.run.journal.file_event(self.pickup, type, message, facts | place | data, level=level)

    async def record_staged(self, **data: Any) -> None:
        if late := why_late(self.run, self.pickup):
            raise Held({"late": late}, data)
        staged = self.staged
        where = self.connection.show(staged.path)
        message = {
            "rename": f"{byte_size(staged.size)} staged for {where}",
            "direct": f"about to write {byte_size(staged.size)} to {where}",
            "append": f"about to append {byte_size(staged.size)} to {where}",
            "message": f"about to send {byte_size(staged.size)} to {where}",
        }[staged.method]
        defaults = Staged._field_defaults
        given = {key: value for key, value in staged._asdict().items() if value != defaults.get(key, ...)}
        await self.run.journal.commit(self.event("file.staged", message, **given, **data))


async def record_delivered(attempt: Attempt, *, inferred: bool = False) -> None:
    """Step 5."""
    staged = attempt.staged
    await attempt.connection.sync_folder(folder_of(staged.path))
    message = f"{'appended' if staged.method == 'append' else 'delivered'} to {attempt.connection.show(staged.path)}"
    if inferred:
        message += " (inferred: the receiver has already taken it)"
    event = attempt.event("file.delivered", message, inferred=inferred, address=staged.endpoint["address"])
    await attempt.run.journal.commit(event)


async def withdraw(attempt: Attempt, reason: str, *, never_published: bool) -> None:
    """Give up a staged file. On the record first: else its absence would later pass for a delivery."""
    event = attempt.event("file.withdrawing", f"withdrawing: {reason}", never_published=never_published)
    await attempt.run.journal.commit(event)
    await finish_withdrawal(attempt)


async def finish_withdrawal(attempt: Attempt) -> None:
    staged, connection = attempt.staged, attempt.connection
    if staged.marker_temp:
        await _remove(attempt, staged.marker_temp)
    path = staged.temp or staged.path
    if await _remove(attempt, path) or attempt.delivery.never_published:
        await connection.sync_folder(folder_of(path))
        await record_withdrawn(attempt)
    elif staged.temp:
        await doubt(
            attempt,
            f"someone took {connection.show(path)} before its rename. If the server takes each upload as soon as"
            " it is closed, set 'publish: direct' on the destination; if a job collects hidden files, 'temp_path'",
        )
    else:
        await doubt(attempt, f"{connection.show(path)} was to be withdrawn, but someone had taken it")


async def _remove(attempt: Attempt, path: str) -> bool:
    """False if it is not there, or was never published and has to stay behind."""
    try:
        return await attempt.connection.remove(path)
    except (Denied, Unsupported) as refusal:
        if not attempt.delivery.never_published:
            raise
        if any(each.is_direct for each in attempt.run.transfer.destinations.values()):
            return False
        with suppress(Denied):
            if await attempt.connection.find(path) is None:
                return False
        # Another try now would leave one more such file at each run.
        raise EndpointError(
            f"{refusal}. Its rename was refused too. If this account may only upload, set 'publish: direct' on"
            " the destination; else have that file removed."
        ) from refusal


async def record_withdrawn(attempt: Attempt) -> None:
    await attempt.run.journal.commit(attempt.event("file.withdrawn", "nothing was published"))


async def doubt(attempt: Attempt, reason: str) -> None:
    """Say so, and keep the file. A copy is stored too, because the producer may reuse the name meanwhile."""
    run, pickup = attempt.run, attempt.pickup
    if marker := attempt.staged.marker:
        reason += f"; its marker {name_of(marker)} may be missing, and --delivered does not write it"
    if not (pickup.planned or pickup.spooled):
        try:
            await SourceReader(run, pickup).spool()
        except LogError:
            raise
        except FerrybusError as error:
            run.check_stop()
            reason += f"; no copy of the source could be stored: {error}"
    if run.transfer.settings.in_doubt == "resend":
        await run.journal.commit(
            attempt.event("file.in_doubt", f"in doubt: {reason}", "warning", reason=reason),
            attempt.event("file.resolved", "sending it again, as 'in_doubt: resend' says", decision="resend"),
        )
        return
    member = attempt.delivery.member and f" --member '{attempt.delivery.member}'"
    advice = f"Ask the receiver, then: ferrybus resolve {pickup.id}{member} --delivered|--resend|--discard"
    await run.journal.commit(
        attempt.event("file.in_doubt", f"in doubt: {reason}. {advice}", "error", reason=reason)
    )
