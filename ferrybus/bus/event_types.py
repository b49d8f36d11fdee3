"""Every built-in type of event, with the number that filters call EventID.

Users' filters hold these numbers, so one is never changed or used again. docs/reference/events.md shows the table.
"""

from typing import NamedTuple

EXTERNAL_TYPE = "external.event"


class EventType(NamedTuple):
    event_id: int | None  # None: the sender's own, in `data["event_id"]`
    meaning: str


EVENT_TYPES: dict[str, EventType] = {}


def _declare(event_id: int | None, name: str, meaning: str) -> str:
    EVENT_TYPES[name] = EventType(event_id, meaning)
    return name


class FileEvent:
    """The types of a file's events. Plain strings, not an enum, so that they reach JSON and SQL as they are."""

    QUEUED = _declare(2000, "file.queued", "A source file waits for its turn.")
    FOUND = _declare(2001, "file.found", "A source file has been taken up.")
    PROGRESSED = _declare(2002, "file.progressed", "More of a large file has been read.")
    SPOOLED = _declare(2003, "file.spooled", "A copy of the source is stored until the file is delivered.")
    PLANNED = _declare(2004, "file.planned", "The outputs and their names are fixed.")
    RELOCATED = _declare(2005, "file.relocated", "The source file now lies under another path.")
    RECOGNISED = _declare(2006, "file.recognised", "A file that looked changed is the one that was sent.")
    BUNDLED = _declare(2007, "file.bundled", "A source file's bytes are stored as part of a batch or a set.")
    PREPARED = _declare(2008, "file.prepared", "The outputs of a route's own steps are stored.")
    UPLOADING = _declare(2100, "file.uploading", "An upload has begun.")
    RESUMED = _declare(2101, "file.resumed", "An upload goes on from where it broke off.")
    STAGED = _declare(2102, "file.staged", "The file is about to be published.")
    DELIVERED = _declare(2103, "file.delivered", "The destination has the file.")
    SKIPPED = _declare(2104, "file.skipped", "The name was taken, and `if_exists` is `skip`.")
    CLEARING = _declare(2105, "file.clearing", "An unfinished upload is being removed.")
    WITHDRAWING = _declare(2106, "file.withdrawing", "A staged file is being given up.")
    WITHDRAWN = _declare(2107, "file.withdrawn", "An attempt is over, and published nothing.")
    REPUBLISHED = _declare(2108, "file.republished", "The destination undid a rename, and it was made again.")
    TIME_NOT_SET = _declare(2109, "file.time_not_set", "The destination did not keep the modification time.")
    REPLAYED = _declare(2110, "file.replayed", "Stored content was sent again.")
    CARRIED = _declare(
        2111,
        "file.carried",
        "The batch or set that holds this source file has been delivered. `data` has the `paths`.",
    )
    CLAIMING = _declare(2200, "file.claiming", "The source is about to be renamed to a claim.")
    CLAIMED = _declare(2201, "file.claimed", "The claim is the file that was sent.")
    RETAINED = _declare(2202, "file.retained", "A copy of the file is kept in the content store.")
    ARCHIVING = _declare(2203, "file.archiving", "The source is about to be archived.")
    DISPOSED = _declare(2204, "file.disposed", "The source has been cleared away.")
    KEPT = _declare(2205, "file.kept", "The source stays, and is remembered so that it is not sent again.")
    VANISHED = _declare(2206, "file.vanished", "The source went out of sight by someone else's hand.")
    FORGOTTEN = _declare(2207, "file.forgotten", "A file is no longer remembered.")
    RECHECKED = _declare(
        2208,
        "file.rechecked",
        "Nothing more was written to a file that may still have been open when it went.",
    )
    RETURNED = _declare(
        2209,
        "file.returned",
        "A file that was gone before it could be sent is back, in the state in which it left.",
    )
    FAILED = _declare(2300, "file.failed", "A file failed. A later run tries again.")
    RETRYING = _declare(2301, "file.retrying", "A passing fault is being retried within the run.")
    POSTPONED = _declare(2302, "file.postponed", "The source changed, so it is not sent this time.")
    BLOCKED = _declare(
        2303, "file.blocked", "The name is taken by what may be another file, so the source stays."
    )
    HELD = _declare(2304, "file.held", "A file is held back until someone decides.")
    RELEASED = _declare(2305, "file.released", "Someone has let a held file go.")
    IN_DOUBT = _declare(2306, "file.in_doubt", "It cannot be known whether the receiver has the file.")
    RESOLVED = _declare(2307, "file.resolved", "A doubt has been settled, or a group's member given up.")
    SET_ASIDE = _declare(
        2308, "file.set_aside", "Someone has declined a file, or decided that it is not to be sent."
    )
    ABANDONED = _declare(2309, "file.abandoned", "The source was gone or replaced before it could be sent.")
    DEAD_LETTERED = _declare(
        2310, "file.dead_lettered", "A message that kept failing went to the dead-letter queue."
    )
    REJECTED = _declare(
        2311, "file.rejected", "A file's content is wrong, and its source is moved to `reject_to`."
    )
    SUMMARISED = _declare(
        2312,
        "file.summarised",
        "The state of a file that keeps failing, so that a run need not read its whole story.",
    )
    ISOLATED = _declare(
        2313, "file.isolated", "A file goes through its steps alone, because an earlier run ended abruptly."
    )
    AWAITING_APPROVAL = _declare(
        2314, "file.awaiting_approval", "A file waits until people have approved its bytes."
    )
    WAITING = _declare(2330, "file.waiting", "A file waits for a connection that is closed or paused.")
    MISSING = _declare(2400, "file.missing", "Too few files had come by a deadline.")
    # Beyond the numbers that a gateway may write.
    APPROVED = _declare(
        2410, "file.approved", "Someone has approved a file. `data` says how many are `missing`."
    )


class ReplyEvent:
    """The types of events about replies. Runs write the first four, and the matcher or a person the rest."""

    EXPECTED = _declare(
        2120, "reply.expected", "A file is about to go, so a reply from now on may be for it."
    )
    AWAITED = _declare(2121, "reply.awaited", "A delivered file waits for its reply.")
    CALLED_OFF = _declare(2122, "reply.called_off", "An attempt is over, and no reply to it is expected.")
    RECEIVED = _declare(2123, "reply.received", "A fetched file is a reply, or holds several.")
    ACCEPTED = _declare(2500, "reply.accepted", "A reply has accepted a sent file.")
    REFUSED = _declare(2501, "reply.refused", "A reply has refused a sent file. `data` has the `reason`.")
    OVERDUE = _declare(2502, "reply.overdue", "A sent file has had no answer in time.")
    UNMATCHED = _declare(2503, "reply.unmatched", "A fetched reply is for no file that is known to be sent.")
    UNCLEAR = _declare(2504, "reply.unclear", "No condition fits a sent file's reply, or its replies differ.")
    NOTED = _declare(2505, "reply.noted", "A reply has come that leaves a sent file as it stands.")
    SETTLED = _declare(
        2506, "reply.settled", "Someone has settled a refusal, or another trouble with a reply."
    )


class MailboxEvent:
    """The types of events about a file in a mailbox. Each has the local `path`, which ties it to the file's story."""

    UPLOADED = _declare(7100, "mailbox.uploaded", "A partner has uploaded a whole file.")
    DOWNLOADED = _declare(7101, "mailbox.downloaded", "A partner has fetched all of a file from `/out`.")
    RENAMED = _declare(7102, "mailbox.renamed", "A partner has renamed a finished upload.")
    REMOVED = _declare(7103, "mailbox.removed", "An upload was taken back, or could not be acknowledged.")
    DISCARDED = _declare(7104, "mailbox.discarded", "An upload broke off or was refused, and left no file.")

    OF_A_FILE = (UPLOADED, DOWNLOADED, RENAMED, REMOVED)


_declare(1000, "run.started", "A run has begun, and has something to do or to report.")
_declare(1001, "run.finished", "A run has ended. `data` has its counts.")
_declare(1002, "run.failed", "A run could not go on.")
_declare(1003, "run.stopped", "A run was broken off at a safe point.")
_declare(1004, "run.interrupted", "An earlier run never finished, and this one takes over.")
_declare(1010, "transfer.failing", "The last run failed as a whole.")
_declare(1011, "transfer.recovered", "A failing transfer works again.")
_declare(1012, "transfer.waiting", "A run has left work for the closed or paused connections in `data`.")
_declare(1013, "transfer.continued", "A transfer no longer waits for a connection.")
_declare(1020, "source.empty", "The source had no files, and `if_none` asks to hear of that.")
_declare(1030, "marker.awaited", "Files have lacked their markers, or been unfinished, for over an hour.")
_declare(1031, "marker.settled", "No file has waited for that long any more.")
_declare(1040, "sequence.advanced", "`%Sequence%` has moved on.")
_declare(1100, "routine.queued", "Someone has asked the service to run a routine now.")
_declare(
    1101, "routine.started", "A routine's run has begun. `data` has its `config_version` and `executor`."
)
_declare(1102, "routine.finished", "A routine's run has ended. `data` has its `state`, and each task's.")
_declare(1103, "routine.continued", "A run that was left open goes on.")
_declare(1104, "routine.paused", "No new run of a routine or transfer starts.")
_declare(1105, "routine.resumed", "A pause has ended.")
_declare(1106, "routine.cancelling", "Someone has asked to stop a run.")
_declare(
    1107, "routine.renamed", "A routine or transfer has a new name, and keeps its pause and its history."
)
_declare(1110, "connection.paused", "Nothing logs in to a connection. `data` has `by`, and perhaps `until`.")
_declare(1111, "connection.resumed", "Someone has ended the pause of a connection.")
_declare(1200, "task.started", "An attempt at a task has begun.")
_declare(1201, "task.finished", "A task has succeeded, or had nothing to do.")
_declare(1202, "task.failed", "A task has failed for good in this run.")
_declare(1203, "task.retrying", "An attempt failed or was cut off, and another follows.")
_declare(1204, "task.skipped", "The tasks before it did not end as its `after` asks.")
_declare(1205, "task.message", "A task has written a line of its own.")
_declare(1206, "task.waiting", "A task waits for a connection that is closed or paused.")
_declare(1300, "schedule.missed", "A due time passed while the service was not running.")
_declare(
    2401, "deadline.settled", "The files that a missed deadline lacked have come, or are no longer expected."
)
_declare(3000, "step.completed", "A step has processed a file.")
_declare(3001, "step.failed", "A step failed, so the file goes no further.")
_declare(
    3100, "key.expiring", "A key expires soon. A warning once a day, and an error 14, 7, 3 and 1 days before."
)
_declare(3101, "key.unusable", "A key that a step uses has expired, or cannot be read. Said once a day.")
_declare(4000, "folder.opened", "A destination folder may now hold a witness and temporary files.")
_declare(4001, "folder.closed", "No delivery depends on that witness any more.")
_declare(4002, "folder.swept", "Leftovers of earlier runs are being removed.")
_declare(4003, "folder.foreign_files", "A folder holds hidden files of another log.")
_declare(4004, "folder.failed", "A folder could not be read or tidied.")
_declare(5000, "content.remembered", "Content is remembered for `duplicates`.")
_declare(5001, "content.forgotten", "Content no longer counts as a duplicate.")
_declare(5002, "content.released", "Stored copies that nothing needs are being removed.")
_declare(5003, "content.expired", "Retained content has reached its age, and is removed.")
_declare(
    5004, "content.downloaded", "Someone has fetched a stored copy by command or console. `data` has `by`."
)
_declare(6000, "addin.failing", "An addin fails, and is tried again with back-off.")
_declare(6001, "addin.recovered", "A failing addin works again.")
_declare(6002, "addin.set_aside", "An addin cannot handle one event, and goes on without it.")
_declare(6003, "addin.settled", "A request to an addin, or an event set aside, has been dealt with.")
_declare(6004, "addin.requested", "Someone has made a request to an addin, such as a replay.")
_declare(6005, "addin.rewound", "An addin's cursor has been moved.")
_declare(7000, "input.failing", "An input cannot receive, and tries again with back-off.")
_declare(7001, "input.recovered", "A failing input works again.")
_declare(7002, "input.rejected", "An input refused a message.")
_declare(7110, "mailbox.failing", "A mailbox has trouble that needs a person. `data` has its `kind`.")
_declare(7111, "mailbox.recovered", "That trouble is over.")
_declare(
    7112, "mailbox.login_failed", "A partner's login has failed. After 20 in a row, one a minute counts them."
)
_declare(8000, "service.started", "`ferrybus serve` has started.")
_declare(8001, "service.stopped", "`ferrybus serve` has stopped.")
_declare(8002, "state.started", "Someone has started a new log in place of a lost one.")
_declare(8003, "state.adopted", "Someone has said that a copied or moved state is to finish its work.")
_declare(8004, "state.restored", "Someone has restored the log from a backup.")
_declare(8010, "config.loaded", "A version of the configuration has come into force.")
_declare(8011, "config.refused", "The changed configuration has mistakes, so the old one stays in force.")
_declare(
    8012,
    "config.edited",
    "Someone has changed the configuration in the console. `data` names the keys, never their values.",
)
_declare(
    8013, "config.tried", "Someone has tried unsaved settings in the console. `data` has the `addresses`."
)
_declare(
    8020,
    "worker.died",
    "A continuous transfer's worker, or the workers' parent, has died and is started again.",
)
_declare(
    8030, "leader.changed", "A node has taken the lead. It is a warning if the leader before it was lost."
)
_declare(
    8031,
    "leader.resigned",
    "The leader has given up the lead, because it is stopping or keeps losing its workers.",
)
_declare(
    8032, "node.lost", "A node of a cluster has died, frozen or lost the database, and has not come back."
)
_declare(
    8040, "routine.unplaced", "No node or gateway has what a run or a continuous transfer needs. It waits."
)
_declare(8041, "routine.placed", "It no longer waits for a worker.")
_declare(8500, "user.added", "A console user has been added.")
_declare(8501, "user.changed", "A user has a new role or password.")
_declare(8502, "user.removed", "A user has been removed, and their tokens revoked or handed on.")
_declare(8503, "user.confirmed", "A user from a restored backup may log in again.")
_declare(8510, "token.created", "An API token has been created.")
_declare(8511, "token.revoked", "An API token has been revoked.")
_declare(8512, "token.expiring", "A gateway's token expires within 14, 7, 3 or 1 days. Said once for each.")
_declare(8513, "token.confirmed", "A token from a restored backup works again.")
_declare(8520, "login.succeeded", "Someone has logged in to the console.")
_declare(8521, "login.failed", "A login has failed. After 20 in a row, one such event a minute counts them.")
_declare(8522, "login.ended", "Someone has logged out.")
_declare(
    8600, "gateway.refused", "A gateway has another version of ferrybus than the server. Said once a day."
)
_declare(8601, "gateway.lost", "A gateway has stopped calling, without having been stopped.")
_declare(8700, "audit.key_added", "A key signs checkpoints and receipts for the first time.")
_declare(8701, "audit.expired", "Records of the audit trail have reached their age, and are removed.")
_declare(9000, "log.forwarded", "An engine event of another bus. `data` has its `type` and `data`.")
_declare(9100, "monitor.noted", "A monitor has recorded what it knows.")
_declare(9101, "monitor.forgot", "A problem has been quiet for so long that it would be news again.")
_declare(9102, "monitor.failing", "A monitor cannot read its outside source.")
_declare(9103, "monitor.recovered", "A monitor can read its source again.")
_declare(9104, "monitor.template_failed", "A template failed, so the default mail went in its place.")
_declare(9200, "mail.queued", "A mail is in the outbox.")
_declare(9201, "mail.sent", "The mail server has taken a mail for all its recipients.")
_declare(9202, "mail.deferred", "A mail could not go to some recipients, and is tried again.")
_declare(9203, "mail.refused", "The mail server refused a mail for good. It stays in the outbox.")
_declare(9204, "mail.requeued", "Someone has asked to try a mail again.")
_declare(9205, "mail.dropped", "Someone has taken a mail out of the outbox unsent.")
_declare(9206, "mail.failing", "The mail server cannot be used, and is tried again with back-off.")
_declare(9207, "mail.recovered", "The mail server works again.")
_declare(9208, "mail.summarised", "A notice that waits for its channel has become part of a summary.")
_declare(None, "log.message", "An event from a client, or from `ferrybus log`.")
_declare(None, EXTERNAL_TYPE, "An entry of another system's log.")
