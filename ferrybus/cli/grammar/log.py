"""Commands that read, write and consume the log."""

from ferrybus.cli.grammar.commands import Commands, natural


def declare(command: Commands) -> None:
    add = command("events", "events:events", "show the latest events of the log")
    add("--all", action="store_true", help="show all events")
    add("-n", "--last", metavar="N", type=natural, default=100, help="how many to show (default: 100)")
    add("-f", "--follow", action="store_true", help="go on showing new events until Ctrl-C")

    add("--filter", metavar="F", default="", help="""only those that match, such as 'EntryType = "Error"'""")

    add = command("log", "send:log", "write an event")
    add("message", metavar="MESSAGE", help="its text; - reads one event from each line of standard input")
    add("--level", choices=["info", "warning", "error"], default="info")
    add("--source", metavar="S", default="shell", help="who is speaking (default: shell)")
    add("--event-id", metavar="N", type=natural, default=0, help="your own number for this kind of event")
    add("--header", metavar="K=V", action="append", default=[], help="may be repeated")

    add = command("trace", "log:trace", "tell a file's whole story")
    add("name", metavar="NAME", help="its source name or delivered name, a glob, its id or its SHA-256")

    add = command("monitor", "monitor:monitor", "run the monitors once, and send the mail that waits")
    add("name", metavar="NAME", nargs="?", help="only this monitor")
    add("--dry-run", action="store_true", help="show the mail, and change nothing")

    add = command("mail", "monitor:mail", "list the mail that waits, try it again, or drop it")
    add("action", choices=["list", "retry", "drop"])
    add("id", metavar="ID", nargs="?", help="as `status` shows it, or all")

    add = command("faust", "faust_worker:faust", "run an addin on a Kafka topic, as one of many", json=False)
    add("addin", metavar="ADDIN")
    add("--input", metavar="NAME", required=True, help="the kafka input that names the topic")

    add = command("addin", "serve:addin", "run one addin, replay events to it, or settle those set aside")
    add("action", choices=["run", "replay", "aside", "retry", "drop", "skip"])
    add("name", metavar="NAME")
    add(
        "position",
        metavar="POSITION",
        type=natural,
        nargs="?",
        help="replay from here (default: the start), or retry, drop or skip only this event",
    )

    add = command("view", "view:view", "show connections, batches, files or statistics")
    add("table", choices=["connections", "batches", "files", "statistics"])
    add("--by", choices=["minute", "hour", "day"], help="the period of statistics (default: hour)")
    add("--transfer", metavar="T", help="only this transfer's")
    add("--name", metavar="GLOB", help="of a connection or a file; also a file's id or SHA-256")
    add("--state", metavar="S", help="only those in this state, such as failed")
    add("--batch", metavar="ID", help="only this batch, or the files that it was the last to work on")
    add("-n", "--last", metavar="N", type=natural, default=50, help="how many to show (default: 50)")
