"""A real Dovecot on loopback. Any user name logs in with the one password, and gets a mailbox of its own."""

import grp
import os
import pwd
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from datetime import UTC, datetime
from email.message import EmailMessage
from email.policy import SMTP
from pathlib import Path

from imapclient import IMAPClient

from tests.support.certificates import Certificate
from tests.support.servers import free_port, require_program, wait_for_port

PASSWORD, TOKEN = "sesäm-7", "issued"
ARRIVED = datetime(2020, 9, 13, tzinfo=UTC)


@contextmanager
def dovecot(capabilities="", most_connections=0):
    """`capabilities` replaces those that it announces."""
    program, account = require_program("dovecot", "dovecot-imapd"), pwd.getpwuid(os.getuid() or 65534)
    user, group = account.pw_name, grp.getgrgid(account.pw_gid).gr_name
    # Not in pytest's folder: Dovecot will not work as root, and a socket's path must be short.
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as name:
        folder, plain, secure = Path(name), free_port(), free_port()
        os.chown(folder, account.pw_uid, account.pw_gid)
        authority = Certificate(folder, "authority")
        own = Certificate(folder, "imap", authority)
        (folder / "dovecot.conf").write_text(f"""
            base_dir = {folder}/run
            state_dir = {folder}/state
            log_path = {folder}/log
            protocols = imap
            listen = 127.0.0.1
            default_login_user = {user}
            default_internal_user = {user}
            default_internal_group = {group}
            first_valid_uid = 1
            ssl_cert = <{own.file}
            ssl_key = <{own.key_file}
            auth_failure_delay = 0
            mail_location = maildir:~/mail
            mail_fsync = never
            mail_max_userip_connections = {most_connections}
            imap_capability = {capabilities}
            auth_mechanisms = plain xoauth2
            passdb {{
              driver = static
              args = password={PASSWORD} nodelay=y
            }}
            passdb {{
              driver = static
              mechanisms = xoauth2
              args = password={TOKEN} nodelay=y
            }}
            userdb {{
              driver = static
              args = uid={user} gid={group} home={folder}/%u
            }}
            service anvil {{
              chroot =
              unix_listener anvil-auth-penalty {{
                mode = 0
              }}
            }}
            service imap-login {{
              chroot =
              service_count = 0
              inet_listener imap {{
                port = {plain}
              }}
              inet_listener imaps {{
                port = {secure}
              }}
            }}
        """)
        with subprocess.Popen([program, "-F", "-c", folder / "dovecot.conf"]) as process:
            try:
                wait_for_port(secure, process)
                yield Dovecot(folder, plain, secure, authority.file)
            finally:
                process.terminate()


class Dovecot:
    def __init__(self, folder, plain_port, port, ca_file):
        self.folder, self.plain_port, self.port, self.ca_file = folder, plain_port, port, ca_file

    def new_mailbox(self, path=None):
        return Mailbox(self, uuid.uuid4().hex)


class Mailbox:
    """As a person with a mail program sees it. It can be the source of a `World`."""

    def __init__(self, server, user):
        self.server, self.user = server, user
        self.settings = {"type": "imap", "host": "127.0.0.1", "port": server.port, "ca_file": server.ca_file}
        self.settings |= {"user": user, "password": PASSWORD, "after": {"move_to": "Done"}}

    @contextmanager
    def opened(self, folder="INBOX"):
        with IMAPClient("127.0.0.1", self.server.plain_port, ssl=False) as client:
            client.plain_login(self.user, PASSWORD)
            if not client.folder_exists(folder):
                client.create_folder(folder)
            client.select_folder(folder)
            yield client

    def add(self, *mails, flags=()):
        with self.opened() as client:
            for each in mails:
                client.append("INBOX", bytes(each), flags, ARRIVED)

    def count(self, folder="INBOX", kind="UNDELETED"):
        with self.opened(folder) as client:
            return len(client.search(kind))

    def move_all(self, source, target):
        with self.opened(target), self.opened(source) as client:
            client.move(client.search(), target)

    def names(self):
        return ["mail"] * self.count()

    def hidden(self):
        return []

    def forget_the_dead(self):
        pass


def mail(*files, sender="billing@acme.example", subject="Invoices"):
    """`files` are pairs of a name and bytes."""
    message = EmailMessage(SMTP)
    message["From"], message["Subject"], message["Message-ID"] = (
        sender,
        subject,
        f"<{uuid.uuid4()}@acme.example>",
    )
    message.set_content("Please find attached.")
    for name, content in files:
        message.add_attachment(content, "application", "octet-stream", filename=name)
    return message
