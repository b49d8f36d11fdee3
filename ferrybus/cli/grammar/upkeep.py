"""Commands that look after the state folder."""

from pathlib import Path

from ferrybus.cli.grammar.commands import Commands


def declare(command: Commands) -> None:
    command("verify", "log:verify", "check the log's invariants")

    command("move-log", "move_log:move_log", "move the embedded log into the PostgreSQL that 'log' names")

    add = command("backup", "upkeep:backup", "back up the configuration and the state")
    add("--new-key", metavar="FILE", type=Path, help="instead, make a key for encrypted backups")

    add = command("restore", "upkeep:restore", "check a backup, or restore it into a new folder, paused")
    add("archive", metavar="BACKUP", type=Path)
    add("--to", metavar="FOLDER", type=Path, help="a new or empty folder (default: only check the backup)")
    add("--key", metavar="FILE", type=Path, help="the private key of an encrypted backup")
    about = "the last %%Sequence%% number that transfer T has used; may be repeated"
    add("--sequence", metavar="T=N", action="append", default=[], help=about)
