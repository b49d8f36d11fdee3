"""Commands for the service and its workers."""

from ferrybus.cli.grammar.commands import Commands


def declare(command: Commands) -> None:
    command("serve", "serve:serve", "run the inputs, addins and monitors until stopped", json=False)
