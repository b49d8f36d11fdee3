"""What an `http` endpoint can be told."""

import re
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PlainValidator, model_validator

from ferrybus.endpoints.http.patterns import Text, Url, macros_of
from ferrybus.endpoints.oauth2 import OAuth2Settings
from ferrybus.endpoints.proxy import ProxySettings
from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import Duration, LocalPath, Settings, Size
from ferrybus.foundation.tls import is_loopback

Meaning = Literal["delivered", "later", "rejected", "unknown"]
_OUR_HEADERS = ("host", "content-length", "transfer-encoding", "connection", "expect", "upgrade")


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
        raise ValueError("a header's name has only letters, digits and dashes, and no colon.")
    if name.lower() in _OUR_HEADERS:
        raise ValueError("ferrybus sets this header itself. Remove it.")
    return name


def _media_type(text: str) -> str:
    if not re.fullmatch(r"[\w.+-]+/[\w.+-]+( *;[ -~]*)?", text.strip(), re.ASCII):
        raise ValueError("write a media type, such as application/xml.")
    return text.strip()


HeaderName = Annotated[str, AfterValidator(_header_name)]
Name = Annotated[str, Field(min_length=1)]


class HttpSettings(Settings):
    url: Annotated[Url, PlainValidator(Url.parse, json_schema_input_type=str)]
    """Where each file is sent, or from where one is fetched. It may hold macros. In a destination's path, `*` is the
    file's name."""
    method: Literal["POST", "PUT"] = "POST"
    """How a file is sent."""
    idempotent: bool | Annotated[Duration, Field(gt=0)] = False
    """The server acts only once on a repeated request, so one whose answer is lost can be sent again. Write for how
    long it remembers a request, such as 1h. `true` means 24h."""
    idempotency_header: HeaderName = "Idempotency-Key"
    """The header for a key that is the same on every try at a file."""
    headers: dict[HeaderName, Text] = {}  # noqa: RUF012
    """More headers, by name. A value may hold macros, or be a secret."""
    query: dict[Name, Text] = {}  # noqa: RUF012
    """More parameters for the URL, by name. A value may hold macros, or be a secret."""
    content_type: Annotated[str, AfterValidator(_media_type)] | None = None
    """The media type of the file. Default: by its extension."""
    file_field: Name | None = None
    """Send a multipart form, with the file in the field of this name. Default: the file is the whole body."""
    fields: dict[Name, Text] = {}  # noqa: RUF012
    """The form's other fields, by name. A value may hold macros, or be a secret."""
    statuses: dict[Annotated[int, Field(ge=200, le=599)], Meaning] = {}  # noqa: RUF012
    """What this server means by a status, where that is not the usual, such as `{303: delivered, 503: later}`."""
    file_name: Annotated[str, Field(pattern=r"^[^/\\]+$")] | None = None
    """For a source: the name of the fetched file. Default: the last part of the URL's path."""
    max_size: Annotated[Size, Field(gt=0)] = Field(default="10GiB", validate_default=True)
    """For a source: a longer download fails."""
    user: Annotated[str, Field(pattern="^[^:]+$")] | None = None
    """The account, for basic authentication."""
    password: Secret | None = None
    """That account's password."""
    token: Secret | None = None
    """A bearer token."""
    oauth2: OAuth2Settings | None = None
    """Get bearer tokens from an OAuth2 provider."""
    allow_plain_login: bool = False
    """Send a password or a token over http:// too, where others on the network can read it."""
    ca_file: LocalPath | None = None
    """The certificates to trust in place of the system's, in PEM or DER format."""
    client_cert: LocalPath | None = None
    """Our certificate in PEM format, for a server that asks for one. The file may hold the key too."""
    client_key: LocalPath | None = None
    """The private key of `client_cert`, if it is in a file of its own."""
    passphrase: Secret | None = None
    """Unlocks that private key."""
    proxy: ProxySettings | None = None
    """Connect through this proxy. Default: the one that `https_proxy` or `http_proxy` names."""
    max_requests: int | None = Field(None, ge=1, le=64)
    """Requests at a time. Default: 4, and up to 50 while the server answers promptly."""
    timeout: Annotated[Duration, Field(gt=0)] = 60
    """How long to wait for a connection, for any progress, and for the answer."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        logins = [key for key in ("user", "token", "oauth2") if getattr(self, key)]
        logins += ["headers" for name in self.headers if name.lower() == "authorization"]
        if len(logins) > 1:
            raise SettingError(logins[1], f"'{logins[0]}' sets the Authorization header. Remove one of them.")
        needs = {
            "password": "user",
            "client_key": "client_cert",
            "passphrase": "client_cert",
            "fields": "file_field",
        }
        for key, needed in needs.items():
            if getattr(self, key) and not getattr(self, needed):
                raise SettingError(key, f"this needs '{needed}'. Add that, or remove this.")
        for name in self.headers:
            if name.lower() == "content-type" and self.file_field:
                raise SettingError(
                    "headers", "a form has its own Content-Type. For the file's, use 'content_type'."
                )
        if self.url.startswith("http:"):
            self._check_plain(logins)
        return self

    def _check_plain(self, logins: list[str]) -> None:
        for key in ("ca_file", "client_cert"):
            if getattr(self, key):
                raise SettingError(key, "this needs a 'url' that starts with https://.")
        has_secret = logins or any(isinstance(each, Secret) for each in self._texts)
        if has_secret and not (
            self.allow_plain_login or is_loopback(urlsplit(self.url.origin).hostname or "")
        ):
            raise SettingError(
                "url",
                "over http:// anyone on the network can read the login. Use https://, or set 'allow_plain_login'.",
            )

    @property
    def _texts(self) -> list[Secret | str]:
        return [*self.headers.values(), *self.query.values(), *self.fields.values()]

    @property
    def macros(self) -> list[str]:
        return macros_of([self.url, *self._texts])

    @property
    def macros_in_url(self) -> list[str]:
        return list(dict.fromkeys(macros_of([self.url, *self.query.values()])))
