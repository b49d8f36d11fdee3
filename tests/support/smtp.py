"""A real SMTP server on loopback, which can be told to misbehave."""

import asyncio
import base64
import csv
import email
import email.policy
import io
import re
import ssl
import zipfile

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult, LoginPassword

from tests.support.certificates import Certificate
from tests.support.servers import free_port

STALL = "stall"


class Received:
    def __init__(self, envelope):
        self.raw, self.sender, self.recipients = envelope.content, envelope.mail_from, list(envelope.rcpt_tos)
        self.message = email.message_from_bytes(self.raw, policy=email.policy.default)
        self.subject, self.id = str(self.message["Subject"]), str(self.message["Message-ID"])

    @property
    def text(self):
        return self.message.get_body(["plain"]).get_content().replace("\r\n", "\n")

    @property
    def html(self):
        return self.message.get_body(["html"]).get_content()

    @property
    def table(self):
        """The rows of the attachment, if there is one."""
        for part in self.message.iter_attachments():
            content = part.get_payload(decode=True)
            if part.get_filename().endswith(".zip"):
                content = zipfile.ZipFile(io.BytesIO(content)).read("events.csv")
            return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))
        return []


class MailServer:
    """`answers` maps MAIL, DATA, a recipient or QUEUED (once it has kept the mail) to a reply, or to STALL."""

    def __init__(self, folder, tls="none", *, login=None, certificate_for=None, days=365):
        self.tls, self.port, self.login = tls, free_port(), login
        self.mails, self.logins, self.answers = [], [], {}
        self.greetings, self.refusal = [], None  # its reply to a wrong login
        self.on_step = lambda step: None
        self._controller = self._context = None
        if tls != "none":
            self.authority = Certificate(folder, "authority")
            own = Certificate(folder, "mail", self.authority, host=certificate_for, days=days)
            self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self._context.load_cert_chain(own.file, own.key_file)

    @property
    def settings(self):
        trust = {"ca_file": self.authority.file} if self._context else {}
        login = dict(zip(("user", "password"), self.login or (), strict=False))
        return (
            {"host": "127.0.0.1", "port": self.port, "tls": self.tls, "from": "bus@example.com"}
            | trust
            | login
        )

    def start(self):
        secure = {
            "none": {},
            "implicit": {"ssl_context": self._context, "auth_require_tls": False},
            "starttls": {"tls_context": self._context, "require_starttls": True},
        }[self.tls]
        self._controller = Controller(
            self,
            "127.0.0.1",
            self.port,
            server_hostname="mail.test",
            authenticator=self._authenticate,
            **secure,
        )
        self._controller.start()
        return self

    def stop(self):
        if self._controller:
            self._controller.stop()
            self._controller = None

    def _authenticate(self, server, session, envelope, mechanism, given):
        self.logins.append((given.login.decode(), given.password.decode()))
        success = self.logins[-1] == self.login
        return AuthResult(success=success, handled=False, message=None if success else self.refusal)

    async def auth_XOAUTH2(self, server, arguments):
        """The token stands in for the password. As Gmail does, it explains a refusal in a challenge."""
        given = re.fullmatch(b"user=(.*)\1auth=Bearer (.*)\1\1", base64.b64decode(arguments[1]))
        result = self._authenticate(server, None, None, "XOAUTH2", LoginPassword(*given.groups()))
        if not result.success:
            await server.challenge_auth('{"status": "400"}')
        return result

    async def handle_EHLO(self, server, session, envelope, hostname, responses):
        self.greetings.append(hostname)
        session.host_name = hostname
        return responses

    async def _objection(self, step):
        self.on_step(step)
        if self.answers.get(step) == STALL:
            await asyncio.Event().wait()
        return self.answers.get(step)

    async def handle_MAIL(self, server, session, envelope, address, options):
        if self.login and not session.authenticated:
            return "530 5.7.0 Authentication required"
        if not (objection := await self._objection("MAIL")):
            envelope.mail_from = address
        return objection or "250 OK"

    async def handle_RCPT(self, server, session, envelope, address, options):
        if not (objection := await self._objection(address)):
            envelope.rcpt_tos.append(address)
        return objection or "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if objection := await self._objection("DATA"):
            return objection
        self.mails.append(Received(envelope))
        return await self._objection("QUEUED") or "250 OK"
