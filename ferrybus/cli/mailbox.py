"""`ferrybus mailbox`."""

import asyncio
import secrets
from argparse import Namespace

from ferrybus.cli import output
from ferrybus.cli.exit_codes import DONE
from ferrybus.cli.user import new_password
from ferrybus.config.checks.cross_checks import load_config
from ferrybus.foundation.errors import UsageError, describe
from ferrybus.service.accounts.passwords import hash_password
from ferrybus.service.mailboxes.logins import token_hash


def mailbox(options: Namespace) -> int:
    if options.action == "password":
        hashed = asyncio.run(hash_password(new_password("the mailbox")))
        output.answer({"password_hash": hashed}, f"password_hash: '{hashed}'", as_json=options.json)
    elif options.action == "token":
        hashed = token_hash(token := f"fbm_{secrets.token_hex(24)}")
        if options.json:
            output.say_json({"token": token, "token_hash": hashed})
        else:
            output.say(f"For the partner, shown only now: {token}")
            output.say(f"For the account: token_hashes: ['{hashed}']")
    else:
        _show_host_keys(options)
    return DONE


def _show_host_keys(options: Namespace) -> None:
    from ferrybus.service.mailboxes.host_keys import host_keys

    config = load_config(options.config, only=())
    if not (config.mailboxes and config.mailboxes.settings.sftp):
        raise UsageError(
            "there is no SFTP server. Add 'mailboxes: {sftp: 0.0.0.0:2222}' to the configuration."
        )
    try:
        keys = host_keys(config.mailboxes.settings, config.state)
    except OSError as error:
        raise UsageError(f"cannot make the host key: {describe(error)}") from None
    for key in keys:
        public = " ".join(key.export_public_key().decode().split()[:2])
        facts = {"fingerprint": key.get_fingerprint(), "public_key": public}
        output.answer(facts, f"{key.get_fingerprint()}  {public}", as_json=options.json)
