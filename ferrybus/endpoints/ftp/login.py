"""From a bare address to a session that is ready for work."""

import asyncio
import re
import ssl
from contextlib import suppress

from ferrybus.endpoints.errors import EndpointError, LoginFailed, Passing, Unreachable
from ferrybus.endpoints.ftp.link import FtpLink, Untrusted, reason_of
from ferrybus.endpoints.ftp.listings import breaks_command
from ferrybus.endpoints.ftp.session import FtpSession, Server
from ferrybus.endpoints.ftp.settings import FtpSettings
from ferrybus.endpoints.ftp.tls import fingerprint_of, make_context, unverified_context
from ferrybus.endpoints.proxy import host_and_port
from ferrybus.foundation.errors import UsageError

_CROWDED = re.compile(
    r"(too many|maximum( number of)?|max\.?) (\w+ )?(connections|sessions|users|clients)"
    r"|already (logged in|connected)|connection limit",
    re.IGNORECASE,
)
_PAUSES = (0.1, 0.4, 1.5)  # for a server to notice that a session of ours has ended


class _Crowded(Unreachable):
    pass


class Login:
    def __init__(self, settings: FtpSettings) -> None:
        self._settings = settings
        self._where = host_and_port(settings.host, settings.control_port)
        self._server: Server | None = None
        self._context: ssl.SSLContext | None = None

    @property
    def server(self) -> Server | None:
        """Once a login has succeeded."""
        return self._server

    async def open(self, *, alone: bool) -> FtpSession:
        """`alone` says that we have no other session. Raises Unreachable or LoginFailed."""
        for pause in _PAUSES if alone else ():
            with suppress(_Crowded):
                return await self._open()
            await asyncio.sleep(pause)
        try:
            return await self._open()
        except _Crowded as error:
            raise Unreachable(
                f"{error}. If source and destination are both on this server, let them share one named connection."
            ) from None

    async def _open(self) -> FtpSession:
        settings = self._settings
        try:
            answers = self._answers()
            if settings.tls != "none":
                self._context = self._context or make_context(settings)
        except UsageError as error:
            raise LoginFailed(str(error)) from None
        try:
            session = await self._connect(self._context)
        except Untrusted as error:
            raise LoginFailed(self._distrust(str(error), await self.fetch_certificate())) from None
        try:
            if settings.fingerprint and fingerprint_of(session.link.certificate) not in settings.fingerprint:
                why = f"'fingerprint' is {' or '.join(settings.fingerprint)}"
                raise LoginFailed(self._distrust(why, session.link.certificate))
            await self._identify(session, answers)
            await self._prepare(session)
        except BaseException as error:
            session.link.close()
            if type(error) is Passing:
                raise Unreachable(f"logged in to {self._where}, but then {error}") from None
            raise
        return session

    def _answers(self) -> dict[str, str]:
        settings = self._settings
        answers = {"USER": settings.user}
        if settings.user.lower() in ("anonymous", "ftp"):
            answers["PASS"] = "anonymous@"
        for verb, key in (("PASS", "password"), ("ACCT", "account")):
            if secret := getattr(settings, key):
                answers[verb] = secret.reveal()
                if breaks_command(answers[verb]):
                    raise LoginFailed(f"'{key}' holds a line break or NUL, which FTP cannot carry.")
        return {
            verb: text.encode(errors="surrogateescape").decode("latin-1") for verb, text in answers.items()
        }

    async def _connect(self, context: ssl.SSLContext | None) -> FtpSession:
        """Up to the point where the login would be sent."""
        settings = self._settings
        try:
            link = await FtpLink.connect(settings, settings.host, settings.control_port)
        except OSError as error:
            raise Unreachable(
                f"cannot connect to {self._where}: {reason_of(error)}. Check 'host' and 'port'."
            ) from None
        session = FtpSession(settings, self._server or Server(), link)
        try:
            if context and settings.tls == "implicit":
                await self._secure(link, context)
            await self._hear_greeting(session)
            if context and settings.tls == "explicit":
                if not (reply := await session.ask("AUTH", "TLS")).ok:
                    raise (Passing if reply.code < 500 else LoginFailed)(
                        f"the server does not offer TLS: it said {reply}. 'tls: none' would send the password"
                        " and the files in the clear"
                    )
                await self._secure(link, context)
        except BaseException as error:
            link.close()
            if type(error) is Passing:
                raise self._unreachable(error) from None
            raise
        return session

    async def _secure(self, link: FtpLink, context: ssl.SSLContext) -> None:
        settings = self._settings
        try:
            if not await link.secure(context, settings.host):
                raise Passing("the server closed the connection during the TLS handshake")
        except Untrusted:
            raise
        except Passing as error:
            # A server that has agreed to AUTH TLS is on the right port.
            advice = "Check 'port' and 'tls', which is 'implicit'. " if settings.tls == "implicit" else ""
            if not settings.legacy_algorithms:
                advice += "If the server has only old ciphers, set 'legacy_algorithms: true'. "
            raise self._unreachable(
                error, f"{advice}It may want a 'client_cert', or 'tls_1_3: false'."
            ) from None

    async def _hear_greeting(self, session: FtpSession) -> None:
        session.owed = 1
        if (reply := await session.reply()).code == 120:  # "wait a moment"
            reply = await session.reply()
        if not reply.ok:
            raise Passing(f"the server greeted us with {reply}")
        session.server.is_vsftpd |= reply.says("vsftpd")

    def _unreachable(self, error: Exception, advice: str = "") -> Unreachable:
        text = f"cannot start a session at {self._where}: {error}"
        if _CROWDED.search(text):
            return _Crowded(text)
        if self._server:  # the settings have worked before
            return _Crowded(text) if re.search("'421 |closed the connection", text) else Unreachable(text)
        if not advice:
            advice = f"Check 'port' and 'tls', which is '{self._settings.tls}'."
            advice += "" if self._settings.tls == "none" else " The server may also want a 'client_cert'."
        return Unreachable(f"{text}. {advice}")

    async def fetch_certificate(self) -> bytes:
        """On a connection of its own that sends no login, since a failed handshake does not give it."""
        for pause in (0, *_PAUSES):
            await asyncio.sleep(pause)
            try:
                session = await self._connect(unverified_context(self._settings))
            except _Crowded:
                continue
            except EndpointError:
                break
            session.link.close()
            return session.link.certificate
        return b""

    def _distrust(self, why: str, certificate: bytes) -> str:
        text = f"the certificate of {self._where} is not trusted ({why}), so no login was sent."
        if not certificate:
            return f"{text} Set 'ca_file' or 'fingerprint'."
        instead = " in place of 'ca_file'" if self._settings.ca_file else ""
        return (
            f"{text} Name its issuer in 'ca_file' or, once the server's owner has confirmed this SHA-256"
            f" fingerprint, paste this line{instead}:  fingerprint: {fingerprint_of(certificate)}"
        )

    async def _identify(self, session: FtpSession, answers: dict[str, str]) -> None:
        secrets = [text for verb, text in answers.items() if verb != "USER" and text]

        def censored(problem: object) -> str:
            text = str(problem)
            for secret in secrets:
                text = text.replace(secret.encode("latin-1").decode(errors="replace"), "********")
            return text

        verb, unsent = "USER", dict(answers)
        while True:
            try:
                reply = await session.ask(verb, unsent.pop(verb))
            except Passing as error:
                if verb == "USER" or _CROWDED.search(str(error)):
                    raise self._unreachable(Passing(censored(error))) from None
                # It may have counted as a wrong password, so it is not sent again.
                raise LoginFailed(
                    f"{censored(error)} after the password. Check 'user' and 'password'."
                ) from None
            if reply.ok or reply.code == 202:
                return
            if reply.says(_CROWDED.pattern):
                raise _Crowded(f"{self._where} has no room for a session: it said {censored(reply)}")
            verb = {331: "PASS", 332: "ACCT"}.get(reply.code, "")
            if verb not in unsent:
                keys = {"PASS": "'password'", "ACCT": "'account'"}.get(verb, "'user' and 'password'")
                if self._settings.tls == "none" and reply.says("tls|ssl|encrypt|secur"):
                    keys = "'tls'"
                raise LoginFailed(f"{self._where} refused the login, saying {censored(reply)}. Check {keys}.")

    async def _prepare(self, session: FtpSession) -> None:
        settings, server = self._settings, session.server
        if self._context:
            await session.ask("PBSZ", "0")
            if not (reply := await session.ask("PROT", "P")).ok:
                raise LoginFailed(f"the server will not encrypt files: it said {reply}. Check 'tls'.")
        if not self._server:
            await _learn(session)
        if "UTF8" in server.features:
            is_utf8 = "€".encode(settings.name_encoding, "replace") == "€".encode()
            await session.ask("OPTS", "UTF8 ON" if is_utf8 else "UTF8 OFF")
        session.home = await session.current_folder()
        for command in settings.site:
            if not (reply := await session.ask("SITE", session.spell(command))).ok:
                raise LoginFailed(f"the server refused 'SITE {command}', saying {reply}. Check 'site'.")
        if self._context and server.is_vsftpd and session.link.asked_for_p256:
            # It turns down the curve that OpenSSL offers first, which costs every file a second hello.
            self._context.set_ecdh_curve("prime256v1")
        self._server = server


async def _learn(session: FtpSession) -> None:
    server = session.server
    if (reply := await session.ask("FEAT")).ok:
        server.features = {line.split()[0].upper() for line in reply.lines if line.strip()}
    if not (server.features & {"MLST", "MLSD"} if reply.ok else (await session.ask("MLST")).ok):
        server.unknown |= {"MLST", "MLSD"}
        # Its greeting can be changed, but not this.
        server.is_vsftpd = server.is_vsftpd or (await session.ask("STAT")).says("vsftpd")
