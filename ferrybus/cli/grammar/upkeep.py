"""Commands that look after the state folder."""

from ferrybus.cli.grammar.commands import Commands


def declare(command: Commands) -> None:
    command("verify", "log:verify", "check the log's invariants")
