"""Every built-in type of event, with the number that filters call EventID.

Users' filters hold these numbers, so one is never changed or used again. docs/events.md shows the table.
"""

from typing import NamedTuple

EXTERNAL_TYPE = "external.event"


class EventType(NamedTuple):
    event_id: int | None  # None: the sender's own, in `data["event_id"]`
    meaning: str


_TABLE: tuple[tuple[int | None, str, str], ...] = (
    (1000, "run.started", "A run has begun, and has something to do or to report."),
    (1001, "run.finished", "A run has ended. `data` has its counts."),
    (1002, "run.failed", "A run could not go on."),
    (1003, "run.stopped", "A run was broken off at a safe point."),
    (1004, "run.interrupted", "An earlier run never finished, and this one takes over."),
    (1010, "transfer.failing", "The last run failed as a whole."),
    (1011, "transfer.recovered", "A failing transfer works again."),
    (1020, "source.empty", "The source had no files, and `if_none` asks to hear of that."),
    (1030, "marker.awaited", "Old files still lack their markers."),
    (1031, "marker.settled", "No old file lacks its marker any more."),
    (1040, "sequence.advanced", "`%Sequence%` has moved on."),
    (2000, "file.queued", "A source file waits for its turn."),
    (2001, "file.found", "A source file has been taken up."),
    (2002, "file.progressed", "More of a large file has been read."),
    (2003, "file.spooled", "A copy of the source is stored until the file is delivered."),
    (2004, "file.planned", "The outputs and their names are fixed."),
    (2005, "file.relocated", "The source file now lies under another path."),
    (2006, "file.recognised", "A file that looked changed is the one that was sent."),
    (2100, "file.uploading", "An upload has begun."),
    (2101, "file.resumed", "An upload goes on from where it broke off."),
    (2102, "file.staged", "The file is about to be published."),
    (2103, "file.delivered", "The destination has the file."),
    (2104, "file.skipped", "The name was taken, and `if_exists` is `skip`."),
    (2105, "file.clearing", "An unfinished upload is being removed."),
    (2106, "file.withdrawing", "A staged file is being given up."),
    (2107, "file.withdrawn", "An attempt is over, and published nothing."),
    (2108, "file.republished", "The destination undid a rename, and it was made again."),
    (2109, "file.time_not_set", "The destination did not keep the modification time."),
    (2110, "file.replayed", "Stored content was sent again."),
    (2200, "file.claiming", "The source is about to be renamed to a claim."),
    (2201, "file.claimed", "The claim is the file that was sent."),
    (2202, "file.retained", "A copy of the file is kept in the content store."),
    (2203, "file.archiving", "The source is about to be archived."),
    (2204, "file.disposed", "The source has been cleared away."),
    (2205, "file.kept", "The source stays, and is remembered so that it is not sent again."),
    (2206, "file.vanished", "The source went out of sight by someone else's hand."),
    (2207, "file.forgotten", "A file is no longer remembered."),
    (2300, "file.failed", "A file failed. A later run tries again."),
    (2301, "file.retrying", "A passing fault is being retried within the run."),
    (2302, "file.postponed", "The source changed, so it is not sent this time."),
    (2303, "file.blocked", "The name is taken by what may be another file, so the source stays."),
    (2304, "file.held", "A file is held back until someone decides."),
    (2305, "file.released", "Someone has let a held file go."),
    (2306, "file.in_doubt", "It cannot be known whether the receiver has the file."),
    (2307, "file.resolved", "A doubt has been settled."),
    (2308, "file.set_aside", "Someone has decided that a file is not to be sent."),
    (2309, "file.abandoned", "The source was gone or replaced before it could be sent."),
    (2310, "file.dead_lettered", "A message that kept failing went to the dead-letter queue."),
    (3000, "step.completed", "A step has processed a file."),
    (3001, "step.failed", "A step failed, so the file goes no further."),
    (4000, "folder.opened", "A destination folder may now hold a witness and temporary files."),
    (4001, "folder.closed", "No delivery depends on that witness any more."),
    (4002, "folder.swept", "Leftovers of earlier runs are being removed."),
    (4003, "folder.foreign_files", "A folder holds hidden files of another log."),
    (4004, "folder.failed", "A folder could not be read or tidied."),
    (5000, "content.remembered", "Content is remembered for `duplicates`."),
    (5001, "content.forgotten", "Content no longer counts as a duplicate."),
    (5002, "content.released", "Stored copies that nothing needs are being removed."),
    (5003, "content.expired", "Retained content has reached its age, and is removed."),
    (6000, "addin.failing", "An addin fails, and is tried again with back-off."),
    (6001, "addin.recovered", "A failing addin works again."),
    (6002, "addin.set_aside", "An addin cannot handle one event, and goes on without it."),
    (6003, "addin.settled", "A request to an addin, or an event set aside, has been dealt with."),
    (6004, "addin.requested", "Someone has made a request to an addin, such as a replay."),
    (6005, "addin.rewound", "An addin's cursor has been moved."),
    (7000, "input.failing", "An input cannot receive, and tries again with back-off."),
    (7001, "input.recovered", "A failing input works again."),
    (7002, "input.rejected", "An input refused a message."),
    (8000, "service.started", "`ferrybus serve` has started."),
    (8001, "service.stopped", "`ferrybus serve` has stopped."),
    (9000, "log.forwarded", "An engine event of another bus. `data` has its `type` and `data`."),
    (None, "log.message", "An event from a client, or from `ferrybus log`."),
    (None, EXTERNAL_TYPE, "An entry of another system's log."),
)

EVENT_TYPES = {name: EventType(event_id, meaning) for event_id, name, meaning in _TABLE}
