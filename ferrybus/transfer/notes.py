"""Carrying the notes of endpoints without folders, such as a server's `Retry-After`, from one run to the next."""

from copy import deepcopy
from typing import Any

from ferrybus.endpoints.sending_connection import SendingConnection
from ferrybus.transfer.context import Run


def recall_notes(run: Run) -> None:
    """What an endpoint has noted in this process is no older."""
    for key, notes in _in_use(run):
        notes |= deepcopy(run.journal.memory.notes.get(key, {})) | notes


async def keep_notes(run: Run) -> None:
    memory, noted = run.journal.memory, {key: deepcopy(notes) for key, notes in _in_use(run) if notes}
    if noted != memory.notes:
        memory.notes = noted
        await run.journal.save_memory()


def _in_use(run: Run) -> list[tuple[str, dict[str, Any]]]:
    return [
        (f"{each.name} {each.address}", each.receiver.notes)
        for each in run.transfer.connections
        if isinstance(each, SendingConnection)
    ]
