"""Access tokens from any OAuth2 provider, without a person at a browser."""

import asyncio
import re
import time
from typing import Annotated

from pydantic import AfterValidator, Field

from ferrybus.endpoints.errors import LoginFailed, Unreachable
from ferrybus.endpoints.proxy import ProxySettings, host_and_port
from ferrybus.endpoints.tokens import Token
from ferrybus.foundation.errors import describe
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import LocalPath, Settings
from ferrybus.foundation.tls import client_context, protected_url

_USUAL_LIFETIME = 3600


class OAuth2Settings(Settings):
    token_url: Annotated[str, AfterValidator(protected_url)]
    """The provider's token endpoint, such as `https://oauth2.googleapis.com/token`."""
    client_id: Annotated[str, Field(min_length=1)]
    """The id under which the application is registered there."""
    client_secret: Secret | None = None
    """Its secret. Leave it out for a public client."""
    refresh_token: Secret | None = None
    """The token that a user got by granting access. Without it, the application logs in as itself."""
    scope: str | None = None
    """What to ask for, if the provider wants to be told."""
    ca_file: LocalPath | None = None
    """Certificates to trust for `token_url` in place of the system's, in PEM or DER format."""

    async def fetch_token(self, timeout: float) -> str:
        return (await self.fetch_expiring_token(timeout)).value

    async def fetch_expiring_token(self, timeout: float, proxy: ProxySettings | None = None) -> Token[str]:
        import httpx

        form = {
            "grant_type": "refresh_token" if self.refresh_token else "client_credentials",
            "client_id": self.client_id,
            "client_secret": self.client_secret and self.client_secret.reveal().strip(),
            "refresh_token": self.refresh_token and self.refresh_token.reveal().strip(),
            "scope": self.scope,
        }
        url = httpx.URL(self.token_url.strip())
        is_tls = url.scheme == "https"  # a proxy would see plain http whole, so that goes direct
        trust = is_tls and client_context(self.ca_file)
        through = None
        if is_tls and proxy and proxy.type == "http" and proxy.applies_to(url.host):
            login = (proxy.user, proxy.password.reveal() if proxy.password else "") if proxy.user else None
            through = httpx.Proxy(f"http://{host_and_port(proxy.host, proxy.port)}", auth=login)
        try:
            async with (
                asyncio.timeout(timeout),
                httpx.AsyncClient(verify=trust, timeout=None, trust_env=is_tls, proxy=through) as client,
            ):
                reply = await client.post(url, data={key: value for key, value in form.items() if value})
        except (httpx.HTTPError, TimeoutError) as error:
            why = "no answer came in time" if isinstance(error, TimeoutError) else describe(error)
            keys = "'token_url' and the 'ca_file' beside it" if "CERTIFICATE_VERIFY" in why else "'token_url'"
            raise Unreachable(f"no token came from {url.host}: {why}. Check {keys}.") from None
        try:
            answer = dict(reply.json())
        except (ValueError, TypeError):
            answer = {}
        if reply.is_success and re.fullmatch("[!-~]+", token := str(answer.get("access_token") or "")):
            lifetime = re.match("[0-9]{1,9}", str(answer.get("expires_in")))
            return Token(token, time.time() + (int(lifetime[0]) if lifetime else _USUAL_LIFETIME))
        # Only the code, since a description may quote what was sent.
        code = "".join(re.findall("^[a-z_]{1,40}$", str(answer.get("error", ""))))
        said = f"HTTP {reply.status_code} {code}".strip()
        if reply.status_code not in (400, 401, 403) or code in ("server_error", "temporarily_unavailable"):
            raise Unreachable(f"no token came from {url.host} ({said}). If that goes on, check 'token_url'.")
        if code == "invalid_grant" and self.refresh_token:
            raise LoginFailed(f"{url.host} gave no token ({said}). Get a new 'refresh_token'.")
        raise LoginFailed(
            f"{url.host} gave no token ({said}). Check 'client_id', 'client_secret' and 'scope'."
        )
