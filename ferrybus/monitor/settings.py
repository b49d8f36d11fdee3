"""The `smtp` and `monitors` sections of the configuration."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from ferrybus.bus.filters import compile_filter
from ferrybus.endpoints.entra import EntraSettings
from ferrybus.endpoints.oauth2 import OAuth2Settings
from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.mail_addresses import Recipients, split_mailbox
from ferrybus.foundation.references import read_named_file
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import Duration, LocalPath, Settings

_PORTS = {"starttls": 587, "implicit": 465, "none": 25}


def _sender(text: str) -> str:
    split_mailbox(text)
    return text


def _filter(text: str) -> str:
    compile_filter(text)
    return text


def _host(text: str) -> str:
    if not re.fullmatch(r"[\w.-]+|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*", text):
        raise ValueError("write only the server's name, such as mail.example.com. The port goes in 'port'.")
    return text


class SmtpSettings(Settings):
    host: Annotated[str, AfterValidator(_host)]
    """The mail server's name or address."""
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    """Default: 587, or 465 with `tls: implicit`, or 25 with `tls: none`."""
    tls: Literal["starttls", "implicit", "none"] = "starttls"
    """How the connection is encrypted. The server's certificate is always verified."""
    ca_file: LocalPath | None = None
    """Certificates to trust in place of the system's, in PEM or DER format."""
    user: str | None = None
    """The name to log in with, if the server wants a login. With a token, the default is the address in `from`."""
    password: Secret | None = None
    """That user's password. It is never sent without TLS."""
    credential: EntraSettings | None = None
    """In place of a password, for Microsoft 365: the Entra ID identity whose token logs in."""
    oauth2: OAuth2Settings | None = None
    """In place of a password, for Gmail and others: where to get the token that logs in."""
    sender: Annotated[str, AfterValidator(_sender)] = Field(alias="from")
    """The sender, as `bus@example.com` or `Transfers <bus@example.com>`."""
    timeout: Annotated[Duration, Field(gt=0)] = 30.0
    """The time allowed for connecting, and for each answer."""
    helo_name: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]+$|^\[[A-Za-z0-9:.]+\]$")] | None = None
    """The name in our greeting. Default: this machine's full name or, if that has no dot, its address."""

    @model_validator(mode="after")
    def _agree(self) -> Self:
        logins = [key for key in ("password", "credential", "oauth2") if getattr(self, key)]
        if len(logins) > 1:
            raise SettingError(logins[1], f"there is '{logins[0]}' too. Keep one way of logging in.")
        if logins and self.tls == "none":
            raise SettingError(logins[0], "it would travel in the clear. Set 'tls' to starttls or implicit.")
        if self.password and not self.user:
            raise SettingError("password", "'user' is missing. Add it.")
        if self.user and not logins:
            raise SettingError("user", "'password' is missing. Add it, or 'credential' or 'oauth2'.")
        if self.ca_file and self.tls == "none":
            raise SettingError("ca_file", "it has no use with 'tls: none'. Remove one of them.")
        return self

    @property
    def port_number(self) -> int:
        return self.port or _PORTS[self.tls]


class MonitorSettings(Settings):
    filter: Annotated[str, AfterValidator(_filter)] = 'EntryType = "Error"'
    """Which events are mailed. `true` takes all."""
    to: Recipients
    """The recipients: a list, or one text with `;` between them."""
    subject: str | None = None
    """A Liquid template for the subject. Default: the state in a few words."""
    body: str | None = None
    """A Liquid template for the body, in HTML. Default: the state, then a table of the events."""
    body_file: LocalPath | None = None
    """A UTF-8 file that holds the template for the body."""
    max_events: Annotated[int, Field(ge=0)] = 200
    """The most rows in one mail, or 0 for all. Further events are counted and attached."""
    look_back: Duration = 3600.0
    """How far back the monitor looks, the first time that it runs. External XML is read whole."""
    least_interval: Duration = 60.0
    """In `serve`, the least time between two mails. What comes meanwhile goes in the next one."""
    remind_after: Annotated[Duration, Field(gt=0)] = 900.0
    """How long repeats of a known failure are gathered. Each further wait is four times as long, up to a day."""
    poll_every: Annotated[Duration, Field(gt=0)] = 30.0
    """In `serve`, how often an outside source is read and reminders are looked for."""
    heartbeat: Secret | None = None
    """A URL to GET after each pass that left nothing stuck, so that another system notices silence."""

    @model_validator(mode="after")
    def _one_body(self) -> Self:
        if self.body is not None and self.body_file:
            raise SettingError("body_file", "there is a 'body' too. Remove one of them.")
        return self

    @property
    def has_templates(self) -> bool:
        return not (self.subject is None and self.body is None and self.body_file is None)

    def read_body(self) -> str | None:
        return read_named_file(self.body_file, "the template") if self.body_file else self.body
