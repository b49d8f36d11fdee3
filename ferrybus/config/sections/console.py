"""The section `console`."""

import re
from typing import Annotated, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from ferrybus.foundation.addresses import as_network
from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import Duration, LocalPath, OneOrMany, Settings
from ferrybus.foundation.tls import is_loopback, protected_url

DEFAULT_LISTEN = "127.0.0.1:8642"


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        found = re.fullmatch(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9.-]+)):([0-9]{1,5})", text.strip().lower())
        if not found or int(found[3]) > 65535:
            raise ValueError("write HOST:PORT, such as 127.0.0.1:8642 or '[::1]:8642'.")
        return cls(found[1] or found[2], int(found[3]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


Listen = Annotated[str, AfterValidator(lambda text: str(Address.parse(text)))]


def _network(text: str) -> str:
    if (network := as_network(text)).endswith("/0"):
        raise ValueError("this would trust everyone. Give the proxy's own address or network.")
    return network


def _origin(text: str) -> str:
    """As a browser spells it."""
    parts = urlsplit(protected_url(text.strip().lower()))
    if parts.path.strip("/") or parts.query or parts.fragment or parts.username:
        raise ValueError(
            "the console needs a host of its own. Write it without a path, as in https://bus.example.com."
        )
    usual = {"https": 443, "http": 80}[parts.scheme]
    return f"{parts.scheme}://{parts.netloc.removesuffix(f':{usual}') if parts.port else parts.netloc}"


def _some_minutes(seconds: float) -> float:
    if seconds < 300:
        raise ValueError("write 5m or more, such as 8h.")
    return seconds


class ConsoleTlsSettings(Settings):
    certificate: LocalPath
    """A PEM file with the certificate, followed by its chain. A renewed one is taken up without a restart."""
    key: LocalPath
    """A PEM file with the private key."""
    key_password: Secret | None = None
    """The key's password, if it has one."""


class SessionSettings(Settings):
    idle: Annotated[Duration, AfterValidator(_some_minutes)] = 2 * 3600
    """A login ends after this long without a request. A visible page that refreshes itself makes requests."""
    longest: Annotated[Duration, AfterValidator(_some_minutes)] = 12 * 3600
    """A login ends this long after it began."""


class OidcRoleSettings(Settings):
    viewer: OneOrMany[str] = []  # noqa: RUF012
    """The values of the claim that make someone a viewer."""
    operator: OneOrMany[str] = []  # noqa: RUF012
    """Those that make an operator."""
    admin: OneOrMany[str] = []  # noqa: RUF012
    """Those that make an admin."""


class OidcSettings(Settings):
    issuer: Annotated[str, AfterValidator(protected_url)]
    """The provider's issuer, exactly as its discovery document gives it."""
    client_id: str
    """The id under which the console is registered there."""
    client_secret: Secret | None = None
    """Its secret. Leave it out for a public client."""
    roles: OidcRoleSettings
    """Who gets which role. The highest that fits counts, and someone with none is refused."""
    teams: dict[str, OneOrMany[str]] = {}  # noqa: RUF012
    """For each team, the values of the claim that make a member. If it is set, someone in no team is refused."""
    no_team: OneOrMany[str] = []  # noqa: RUF012
    """The values that put someone in no team, so that they see everything. Admins always do."""
    roles_claim: str = "groups"
    """The ID token's claim for `roles` and `teams`. Dots lead into a nested one, as in `realm_access.roles`."""
    name_claim: str = "preferred_username"
    """The claim that names a new user. Without it, `email` and then `sub` do."""
    scopes: OneOrMany[str] = ["profile", "email"]  # noqa: RUF012
    """What to ask for besides `openid`. Some providers need `groups` here."""
    ca_file: LocalPath | None = None
    """The certificates to trust for the provider, in PEM or DER format. Default: the system's."""

    @model_validator(mode="after")
    def _lets_someone_in(self) -> Self:
        if not (self.roles.viewer or self.roles.operator or self.roles.admin):
            raise SettingError("roles", "nobody could log in. Write one such as {admin: ferrybus-admins}.")
        return self


class ConsoleSettings(Settings):
    listen: Listen = DEFAULT_LISTEN
    """HOST:PORT. Beyond loopback it needs `tls` or `trusted_proxies`. `serve --listen` goes before it."""
    url: Annotated[str, AfterValidator(_origin)] | None = None
    """The address that people open, such as `https://bus.example.com`. Needed behind a proxy, and for `oidc`."""
    editing: bool = True
    """Whether admins may change the configuration in the browser. Switch it off if you deploy from git."""
    tls: ConsoleTlsSettings | None = None
    """Serve HTTPS."""
    trusted_proxies: OneOrMany[Annotated[str, AfterValidator(_network)]] = []  # noqa: RUF012
    """The addresses or networks of proxies that end TLS. Only their `X-Forwarded-For` and `-Proto` count."""
    sessions: SessionSettings = Field(default_factory=SessionSettings)
    """How long a login lasts."""
    oidc: OidcSettings | None = None
    """Single sign-on with OpenID Connect."""

    @model_validator(mode="after")
    def _is_protected(self) -> Self:
        self.refuse_if_exposed(Address.parse(self.listen))
        if self.oidc and not self.url:
            raise SettingError(
                "oidc", "the provider must know where to send people back. Add 'url' to 'console'."
            )
        return self

    def refuse_if_exposed(self, address: Address) -> None:
        if not (is_loopback(address.host) or self.tls or self.trusted_proxies):
            raise SettingError(
                "listen",
                f"on {address}, passwords would cross the network in the clear. Under 'console', add "
                "'tls: {certificate: FILE, key: FILE}', or 'trusted_proxies: ADDRESS' for a proxy that ends TLS.",
            )
