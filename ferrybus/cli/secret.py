"""`ferrybus secret`."""

import getpass
import re
import sys
from argparse import Namespace

from ferrybus.cli import output
from ferrybus.cli.exit_codes import DONE, FAILED
from ferrybus.config.loading import read_names, read_state_folder
from ferrybus.foundation.errors import UsageError, require_known
from ferrybus.foundation.references import MAX_FILE_BYTES, UnresolvedReference
from ferrybus.foundation.text import count
from ferrybus.foundation.vault import KEY_NAME, Vault


def secret(options: Namespace) -> int:
    if options.value:  # taken only so that no usage message repeats it
        raise UsageError(
            "a value on the command line can be seen by others. Type it at the prompt, or pipe it in."
        )
    if (options.action == "set") != bool(options.key) or (options.connection and not options.key):
        raise UsageError("`secret set` needs a KEY, and no other action takes one, or --connection.")
    vault = Vault(options.config.absolute().parent, read_state_folder(options.config))
    match options.action:
        case "init":
            vault.create_keys()
            private = vault.private_key(vault.current_key()[0])
            output.say(f"Wrote {vault.public_key}, to commit, and {private}, to back up and keep secret.")
        case "public-key":
            for line in vault.current_key()[1].decode(errors="replace").splitlines():
                output.say(line)
        case "set":
            name = _name(options)
            vault.current_key()  # before anyone types a value in vain
            vault.put(name, _ask(name))
            output.say(f"Wrote {vault.file(name)}. Use it as '{{ECP:{options.key}}}'.")
        case "list":
            return _list(vault, as_json=options.json)
        case "rotate":
            values = count(len(vault.rotate()), "value")
            private = vault.private_key(vault.current_key()[0])
            output.say(f"Encrypted {values} under a new key. Commit {vault.folder}, and back up {private}.")
        case "prune":
            output.say(f"Deleted {count(len(vault.prune()), 'former private key')}.")
    return DONE


def _name(options: Namespace) -> str:
    if not re.fullmatch(KEY_NAME, options.key):
        raise UsageError("a KEY has up to 60 letters, digits, dots, dashes and underscores.")
    if options.connection is None:
        return str(options.key)
    require_known("connection", options.connection, read_names(options.config)["connections"])
    return f"{options.connection}/{options.key}"


def _ask(name: str) -> str:
    if sys.stdin.isatty():
        try:
            value = getpass.getpass(f"Value of {name}: ")
            if value != getpass.getpass("Once more: "):
                raise UsageError("the two values differ. Nothing was changed.")
        except EOFError:
            value = ""
    else:
        if len(piped := sys.stdin.buffer.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
            raise UsageError("the value is over 1 MiB. Give only the password or key.")
        try:
            value = piped.decode("utf-8-sig").rstrip("\r\n")
        except UnicodeDecodeError:
            value = "\0"
    if "\0" in value:  # UTF-16 without a mark decodes, but to this
        raise UsageError("the value is not UTF-8 text. Save it as UTF-8.")
    if not value:
        raise UsageError("the value is empty. Nothing was changed.")
    return value


def _list(vault: Vault, *, as_json: bool) -> int:
    code, (current, _) = DONE, vault.current_key()
    for name in vault.names():
        try:
            key_id = vault.key_of(name)
            state = "current" if key_id == current else "former key"
        except UnresolvedReference:
            key_id, state, code = None, "damaged", FAILED
        connection, _, key = name.rpartition("/")
        facts = {"key": key, "connection": connection or None, "key_id": key_id, "state": state}
        output.answer(facts, f"{name}: {state}", as_json=as_json)
    return code
