"""Commands that look after the state folder, and that prove the guarantee."""

from pathlib import Path

from ferrybus.cli.grammar.commands import Commands


def declare(command: Commands) -> None:
    command("verify", "log:verify", "check the log's invariants")

    add = command(
        "drill", "drill:drill", "kill test deliveries on a transfer's real server, and report what holds"
    )
    add("name", metavar="NAME")
    add("--path", metavar="SCRATCH", required=True, help="an empty folder there, apart from every live one")
    about = "the side to drill (default: the remote one, else the destination)"
    add("--side", choices=("source", "destination"), help=about)
    add("--member", metavar="NAME", help="the member to drill, if that side is a group")

    command("move-log", "move_log:move_log", "move the embedded log into the PostgreSQL that 'log' names")

    command("start-afresh", "state:start_afresh", "start a new log in place of one that is lost")
    command("adopt-state", "state:adopt_state", "let a copied, moved or replaced state go on with its work")

    add = command("backup", "upkeep:backup", "back up the configuration and the state")
    add("--new-key", metavar="FILE", type=Path, help="instead, make a key for encrypted backups")

    add = command("restore", "upkeep:restore", "check a backup, or restore it into a new folder, paused")
    add("archive", metavar="BACKUP", type=Path, nargs="?")
    about = "instead, pause and hold a log that was brought back by other means, such as pg_restore"
    add("--in-place", action="store_true", help=about)
    add("--to", metavar="FOLDER", type=Path, help="a new or empty folder (default: only check the backup)")
    add("--key", metavar="FILE", type=Path, help="the private key of an encrypted backup")
    about = "the last %%Sequence%% number that transfer T has used; may be repeated"
    add("--sequence", metavar="T=N", action="append", default=[], help=about)
