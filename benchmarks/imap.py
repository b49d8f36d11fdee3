"""Attachments from Dovecot, against a plain imaplib script: python -m benchmarks.imap [MAILS [FAR_MAILS]]

The script does what such scripts do: for each mail it fetches, parses, writes and syncs the file, and moves the mail.
Each way starts a process, and uses STARTTLS. "far" adds 40 ms to each round trip. Set TMPDIR to a real disk.
"""

import asyncio
import json
import os
import sys
import tempfile
import time
from pathlib import Path

from tests.support.dovecot import PASSWORD, Dovecot, dovecot, mail
from tests.support.relay import Relay

SCRIPT = """
import email, email.policy, imaplib, os, ssl, sys
port, ca_file, user, password = sys.argv[1:]
imap = imaplib.IMAP4("127.0.0.1", int(port))
imap.starttls(ssl.create_default_context(cafile=ca_file))
imap.authenticate("PLAIN", lambda _: f"\\0{user}\\0{password}".encode())
imap.create("Done")
imap.select()
for uid in imap.uid("SEARCH", "ALL")[1][0].split():
    raw = imap.uid("FETCH", uid, "(BODY.PEEK[])")[1][0][1]
    for part in email.message_from_bytes(raw).walk():
        if name := part.get_filename():
            with open(f"out/{name}", "wb") as file:
                file.write(part.get_payload(decode=True))
                file.flush()
                os.fsync(file.fileno())
    imap.uid("MOVE", uid, "Done")
imap.logout()
"""


async def measure(server: Dovecot, way: str, files: dict[str, bytes], delay: float) -> float:
    mailbox = server.new_mailbox()
    mailbox.add(*map(mail, files.items()))
    with tempfile.TemporaryDirectory() as name:
        (out := Path(name, "out")).mkdir()
        async with Relay(server.plain_port, delay=delay) as relay:
            port = relay.port if delay else server.plain_port
            source = mailbox.settings | {"port": port, "tls": "starttls"}
            transfer = {"source": source, "destination": {"type": "file", "path": "out"}}
            Path(name, "ferrybus.yaml").write_text(json.dumps({"transfers": {"job": transfer}}))
            command = {
                "ferrybus": [str(Path(sys.executable).with_name("ferrybus")), "run", "job"],
                "imaplib": [sys.executable, "-c", SCRIPT, str(port), server.ca_file, mailbox.user, PASSWORD],
            }[way]
            began = time.perf_counter()
            process = await asyncio.create_subprocess_exec(
                *command, cwd=name, stdout=asyncio.subprocess.DEVNULL
            )
            assert await process.wait() == 0
            seconds = time.perf_counter() - began
        assert {each.name: each.read_bytes() for each in out.iterdir()} == files
    assert (mailbox.count(), mailbox.count("Done")) == (0, len(files))
    return seconds


def main(near: int = 500, far: int = 100) -> None:
    large = {"large.pdf": os.urandom(25 * 2**20)}
    with dovecot() as server:
        for place, delay, number in (("near", 0, near), ("far", 0.02, far)):
            small = {f"{each}.pdf": os.urandom(30_000) for each in range(number)}
            for job, files in ((f"{number} mails of 30 KB", small), ("one of 25 MiB", large)):
                ours, theirs = (
                    asyncio.run(measure(server, way, files, delay)) for way in ("ferrybus", "imaplib")
                )
                print(
                    f"{place:4} {job:20} ferrybus {ours:6.2f} s  imaplib {theirs:6.2f} s  ratio {ours / theirs:.2f}"
                )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
