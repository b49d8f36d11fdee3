"""Every built-in type of event, with the number that filters call EventID.

Users' filters hold these numbers, so one is never changed or used again. docs/reference/events.md shows the table.
"""

from typing import NamedTuple

EXTERNAL_TYPE = "external.event"


class EventType(NamedTuple):
    event_id: int | None  # None: the sender's own, in `data["event_id"]`
    meaning: str


class FileEvent:
    """The types of a file's events. Plain strings, not an enum, so that they reach JSON and SQL as they are."""

    QUEUED = "file.queued"
    FOUND = "file.found"
    PROGRESSED = "file.progressed"
    SPOOLED = "file.spooled"
    PLANNED = "file.planned"
    RELOCATED = "file.relocated"
    RECOGNISED = "file.recognised"
    BUNDLED = "file.bundled"
    UPLOADING = "file.uploading"
    RESUMED = "file.resumed"
    STAGED = "file.staged"
    DELIVERED = "file.delivered"
    SKIPPED = "file.skipped"
    CLEARING = "file.clearing"
    WITHDRAWING = "file.withdrawing"
    WITHDRAWN = "file.withdrawn"
    REPUBLISHED = "file.republished"
    TIME_NOT_SET = "file.time_not_set"
    REPLAYED = "file.replayed"
    CARRIED = "file.carried"
    CLAIMING = "file.claiming"
    CLAIMED = "file.claimed"
    RETAINED = "file.retained"
    ARCHIVING = "file.archiving"
    DISPOSED = "file.disposed"
    KEPT = "file.kept"
    VANISHED = "file.vanished"
    FORGOTTEN = "file.forgotten"
    RECHECKED = "file.rechecked"
    RETURNED = "file.returned"
    FAILED = "file.failed"
    RETRYING = "file.retrying"
    POSTPONED = "file.postponed"
    BLOCKED = "file.blocked"
    HELD = "file.held"
    RELEASED = "file.released"
    IN_DOUBT = "file.in_doubt"
    RESOLVED = "file.resolved"
    SET_ASIDE = "file.set_aside"
    ABANDONED = "file.abandoned"
    DEAD_LETTERED = "file.dead_lettered"
    REJECTED = "file.rejected"
    SUMMARISED = "file.summarised"
    ISOLATED = "file.isolated"
    MISSING = "file.missing"


_TABLE: tuple[tuple[int | None, str, str], ...] = (
    (1000, "run.started", "A run has begun, and has something to do or to report."),
    (1001, "run.finished", "A run has ended. `data` has its counts."),
    (1002, "run.failed", "A run could not go on."),
    (1003, "run.stopped", "A run was broken off at a safe point."),
    (1004, "run.interrupted", "An earlier run never finished, and this one takes over."),
    (1010, "transfer.failing", "The last run failed as a whole."),
    (1011, "transfer.recovered", "A failing transfer works again."),
    (1020, "source.empty", "The source had no files, and `if_none` asks to hear of that."),
    (1030, "marker.awaited", "Files have lacked their markers, or been unfinished, for over an hour."),
    (1031, "marker.settled", "No file has waited for that long any more."),
    (1040, "sequence.advanced", "`%Sequence%` has moved on."),
    (1100, "routine.queued", "Someone has asked the service to run a routine now."),
    (1101, "routine.started", "A routine's run has begun. `data` has its `config_version` and `executor`."),
    (1102, "routine.finished", "A routine's run has ended. `data` has its `state`, and each task's."),
    (1103, "routine.continued", "A run that was left open goes on."),
    (1104, "routine.paused", "No new run of a routine or transfer starts."),
    (1105, "routine.resumed", "A pause has ended."),
    (1106, "routine.cancelling", "Someone has asked to stop a run."),
    (1107, "routine.renamed", "A routine or transfer has a new name, and keeps its pause and its history."),
    (1200, "task.started", "An attempt at a task has begun."),
    (1201, "task.finished", "A task has succeeded, or had nothing to do."),
    (1202, "task.failed", "A task has failed for good in this run."),
    (1203, "task.retrying", "An attempt failed or was cut off, and another follows."),
    (1204, "task.skipped", "The tasks before it did not end as its `after` asks."),
    (1205, "task.message", "A task has written a line of its own."),
    (1300, "schedule.missed", "A due time passed while the service was not running."),
    (2000, FileEvent.QUEUED, "A source file waits for its turn."),
    (2001, FileEvent.FOUND, "A source file has been taken up."),
    (2002, FileEvent.PROGRESSED, "More of a large file has been read."),
    (2003, FileEvent.SPOOLED, "A copy of the source is stored until the file is delivered."),
    (2004, FileEvent.PLANNED, "The outputs and their names are fixed."),
    (2005, FileEvent.RELOCATED, "The source file now lies under another path."),
    (2006, FileEvent.RECOGNISED, "A file that looked changed is the one that was sent."),
    (2007, FileEvent.BUNDLED, "A source file's bytes are stored as part of a batch or a set."),
    (2100, FileEvent.UPLOADING, "An upload has begun."),
    (2101, FileEvent.RESUMED, "An upload goes on from where it broke off."),
    (2102, FileEvent.STAGED, "The file is about to be published."),
    (2103, FileEvent.DELIVERED, "The destination has the file."),
    (2104, FileEvent.SKIPPED, "The name was taken, and `if_exists` is `skip`."),
    (2105, FileEvent.CLEARING, "An unfinished upload is being removed."),
    (2106, FileEvent.WITHDRAWING, "A staged file is being given up."),
    (2107, FileEvent.WITHDRAWN, "An attempt is over, and published nothing."),
    (2108, FileEvent.REPUBLISHED, "The destination undid a rename, and it was made again."),
    (2109, FileEvent.TIME_NOT_SET, "The destination did not keep the modification time."),
    (2110, FileEvent.REPLAYED, "Stored content was sent again."),
    (
        2111,
        FileEvent.CARRIED,
        "The batch or set that holds this source file has been delivered. `data` has the `paths`.",
    ),
    (2200, FileEvent.CLAIMING, "The source is about to be renamed to a claim."),
    (2201, FileEvent.CLAIMED, "The claim is the file that was sent."),
    (2202, FileEvent.RETAINED, "A copy of the file is kept in the content store."),
    (2203, FileEvent.ARCHIVING, "The source is about to be archived."),
    (2204, FileEvent.DISPOSED, "The source has been cleared away."),
    (2205, FileEvent.KEPT, "The source stays, and is remembered so that it is not sent again."),
    (2206, FileEvent.VANISHED, "The source went out of sight by someone else's hand."),
    (2207, FileEvent.FORGOTTEN, "A file is no longer remembered."),
    (
        2208,
        FileEvent.RECHECKED,
        "Nothing more was written to a file that may still have been open when it went.",
    ),
    (
        2209,
        FileEvent.RETURNED,
        "A file that was gone before it could be sent is back, in the state in which it left.",
    ),
    (2300, FileEvent.FAILED, "A file failed. A later run tries again."),
    (2301, FileEvent.RETRYING, "A passing fault is being retried within the run."),
    (2302, FileEvent.POSTPONED, "The source changed, so it is not sent this time."),
    (2303, FileEvent.BLOCKED, "The name is taken by what may be another file, so the source stays."),
    (2304, FileEvent.HELD, "A file is held back until someone decides."),
    (2305, FileEvent.RELEASED, "Someone has let a held file go."),
    (2306, FileEvent.IN_DOUBT, "It cannot be known whether the receiver has the file."),
    (2307, FileEvent.RESOLVED, "A doubt has been settled, or a group's member given up."),
    (2308, FileEvent.SET_ASIDE, "Someone has decided that a file is not to be sent."),
    (2309, FileEvent.ABANDONED, "The source was gone or replaced before it could be sent."),
    (2310, FileEvent.DEAD_LETTERED, "A message that kept failing went to the dead-letter queue."),
    (2311, FileEvent.REJECTED, "A file's content is wrong, and its source is moved to `reject_to`."),
    (
        2312,
        FileEvent.SUMMARISED,
        "The state of a file that keeps failing, so that a run need not read its whole story.",
    ),
    (2313, FileEvent.ISOLATED, "A file goes through its steps alone, because an earlier run ended abruptly."),
    (2400, FileEvent.MISSING, "Too few files had come by a deadline."),
    (
        2401,
        "deadline.settled",
        "The files that a missed deadline lacked have come, or are no longer expected.",
    ),
    (3000, "step.completed", "A step has processed a file."),
    (3001, "step.failed", "A step failed, so the file goes no further."),
    (
        3100,
        "key.expiring",
        "A key expires soon. A warning once a day, and an error 14, 7, 3 and 1 days before.",
    ),
    (3101, "key.unusable", "A key that a step uses has expired, or cannot be read. Said once a day."),
    (4000, "folder.opened", "A destination folder may now hold a witness and temporary files."),
    (4001, "folder.closed", "No delivery depends on that witness any more."),
    (4002, "folder.swept", "Leftovers of earlier runs are being removed."),
    (4003, "folder.foreign_files", "A folder holds hidden files of another log."),
    (4004, "folder.failed", "A folder could not be read or tidied."),
    (5000, "content.remembered", "Content is remembered for `duplicates`."),
    (5001, "content.forgotten", "Content no longer counts as a duplicate."),
    (5002, "content.released", "Stored copies that nothing needs are being removed."),
    (5003, "content.expired", "Retained content has reached its age, and is removed."),
    (5004, "content.downloaded", "Someone has fetched a stored copy by command or console. `data` has `by`."),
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
    (8002, "state.started", "Someone has started a new log in place of a lost one."),
    (8003, "state.adopted", "Someone has said that a copied or moved state is to finish its work."),
    (8010, "config.loaded", "A version of the configuration has come into force."),
    (8011, "config.refused", "The changed configuration has mistakes, so the old one stays in force."),
    (
        8012,
        "config.edited",
        "Someone has changed the configuration in the console. `data` names the keys, never their values.",
    ),
    (8013, "config.tried", "Someone has tried unsaved settings in the console. `data` has the `addresses`."),
    (
        8020,
        "worker.died",
        "A continuous transfer's worker, or the workers' parent, has died and is started again.",
    ),
    (8030, "leader.changed", "A node has taken the lead. It is a warning if the leader before it was lost."),
    (
        8031,
        "leader.resigned",
        "The leader has given up the lead, because it is stopping or keeps losing its workers.",
    ),
    (8032, "node.lost", "A node of a cluster has died, frozen or lost the database, and has not come back."),
    (8040, "routine.unplaced", "No node or gateway has what a run or a continuous transfer needs. It waits."),
    (8041, "routine.placed", "It no longer waits for a worker."),
    (8500, "user.added", "A console user has been added."),
    (8501, "user.changed", "A user has a new role or password."),
    (8502, "user.removed", "A user has been removed, and their tokens revoked or handed on."),
    (8503, "user.confirmed", "A user from a restored backup may log in again."),
    (8510, "token.created", "An API token has been created."),
    (8511, "token.revoked", "An API token has been revoked."),
    (8512, "token.expiring", "A gateway's token expires within 14, 7, 3 or 1 days. Said once for each."),
    (8513, "token.confirmed", "A token from a restored backup works again."),
    (8520, "login.succeeded", "Someone has logged in to the console."),
    (8521, "login.failed", "A login has failed. After 20 in a row, one such event a minute counts them."),
    (8522, "login.ended", "Someone has logged out."),
    (8600, "gateway.refused", "A gateway has another version of ferrybus than the server. Said once a day."),
    (8601, "gateway.lost", "A gateway has stopped calling, without having been stopped."),
    (9000, "log.forwarded", "An engine event of another bus. `data` has its `type` and `data`."),
    (9100, "monitor.noted", "A monitor has recorded what it knows."),
    (9101, "monitor.forgot", "A problem has been quiet for so long that it would be news again."),
    (9102, "monitor.failing", "A monitor cannot read its outside source."),
    (9103, "monitor.recovered", "A monitor can read its source again."),
    (9104, "monitor.template_failed", "A template failed, so the default mail went in its place."),
    (9200, "mail.queued", "A mail is in the outbox."),
    (9201, "mail.sent", "The mail server has taken a mail for all its recipients."),
    (9202, "mail.deferred", "A mail could not go to some recipients, and is tried again."),
    (9203, "mail.refused", "The mail server refused a mail for good. It stays in the outbox."),
    (9204, "mail.requeued", "Someone has asked to try a mail again."),
    (9205, "mail.dropped", "Someone has taken a mail out of the outbox unsent."),
    (9206, "mail.failing", "The mail server cannot be used, and is tried again with back-off."),
    (9207, "mail.recovered", "The mail server works again."),
    (None, "log.message", "An event from a client, or from `ferrybus log`."),
    (None, EXTERNAL_TYPE, "An entry of another system's log."),
)

EVENT_TYPES = {name: EventType(event_id, meaning) for event_id, name, meaning in _TABLE}
