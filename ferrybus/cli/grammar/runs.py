"""Commands that start, stop and settle work."""

from pathlib import Path

from ferrybus.cli.grammar.commands import Commands, natural


def declare(command: Commands) -> None:
    add = command("run", "run:run", "run one transfer or routine now, failed files included")
    add("name", metavar="NAME")
    add("--dry-run", action="store_true", help="show what would go where, and change nothing")
    add(
        "--baseline", action="store_true", help="record the files now in the source as sent, and send nothing"
    )
    add(
        "--backoff",
        action="store_true",
        help="leave failed files until they are due again; for frequent cron jobs",
    )
    add("--even-if-paused", action="store_true", help="run it this once, and leave it paused")
    add("-v", "--verbose", action="store_true", help="show every event")

    add = command("schedule", "schedule:schedule", "show when a routine or transfer runs next")
    add("name", metavar="NAME")
    add("--after", metavar="TIME", help="such as 2027-03-28T00:00+02:00 (default: now)")
    add("--count", metavar="N", type=natural, default=10, help="how many to show (default: 10)")

    add = command("pause", "controls:pause", "start no more runs of a routine or transfer until `resume`")
    add("name", metavar="NAME")
    add("--reason", metavar="TEXT", default="", help="recorded in the log")
    command("resume", "controls:resume", "let a paused routine or transfer run again")
    which = command.parser("resume").add_mutually_exclusive_group(required=True)
    which.add_argument("name", metavar="NAME", nargs="?")
    which.add_argument("--all", action="store_true", help="end every pause, as after a restore")
    add = command("cancel", "controls:cancel", "stop a run at a safe point")
    add("run", metavar="RUN", help="its id as `status` shows it, or the name of its routine or transfer")

    command("status", "status:status", "show what needs attention, and each addin's lag")

    add = command("resolve", "log:resolve", "settle a file that is in doubt, or set a failing one aside")
    add("id", metavar="ID", help="as `status` shows it")
    decisions = command.parser("resolve").add_mutually_exclusive_group(required=True)
    for decision, about in (
        ("delivered", "the receiver has it: clear the source away as usual"),
        ("resend", "the receiver does not have it: send it again"),
        ("discard", "do not send it; the source stays where it is"),
    ):
        decisions.add_argument(
            f"--{decision}", dest="decision", action="store_const", const=decision, help=about
        )
    add("--member", metavar="NAME", help="decide only for this member of the destination's group")
    add("--reason", metavar="TEXT", default="", help="recorded in the log")

    for verb, about in (
        ("release", "send held files, despite the reasons that `status` shows"),
        ("drop", "do not send held files, and clear their sources away as usual"),
    ):
        add = command(verb, "log:decide_on_held", about)
        add("ids", metavar="ID", nargs="*", help="as `status` shows it")
        add("--all", metavar="TRANSFER", help="every held file of this transfer")
        add("--reason", metavar="TEXT", default="", help="recorded in the log")

    add = command(
        "forget-mounts", "log:forget_mounts", "accept that a transfer's share is gone for good", json=False
    )
    add("name", metavar="TRANSFER", help="as the error names it")

    add = command("fetch", "content:fetch", "get a file's retained content", json=False)
    add("id", metavar="ID", help="the file's id, name or SHA-256")
    add("-o", "--output", metavar="FILE", type=Path, help="a new file (default: standard output)")
    add("--sha256", metavar="HASH", help="which copy, if it has several; the first digits are enough")

    add = command("replay", "content:replay", "send a file's delivered bytes again")
    command.parser("replay").set_defaults(baseline=False, backoff=False, verbose=False)
    add("id", metavar="ID", help="the file's id, name or SHA-256")
    add("--reason", metavar="TEXT", default="", help="recorded in the log; required")
    add("--member", metavar="NAME", help="only to this member of the destination's group")
    add("--even-if-paused", action="store_true", help="send it although the transfer is paused")
    add("--dry-run", action="store_true", help="check the copy and show where it would go")
