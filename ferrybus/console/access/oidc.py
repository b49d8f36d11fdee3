"""OpenID Connect as a relying party: the code flow with PKCE, and the checks of an ID token."""

import asyncio
import base64
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import quote_plus

import httpx
from joserfc import jwt
from joserfc.errors import JoseError
from joserfc.jwk import KeySet
from joserfc.jws import JWSRegistry
from pydantic import AfterValidator, BaseModel, ValidationError

from ferrybus.config.sections.console import OidcSettings
from ferrybus.console.access.identifying import derived
from ferrybus.foundation import clock
from ferrybus.foundation.errors import FerrybusError, describe
from ferrybus.foundation.tls import client_context, protected_url
from ferrybus.service.accounts.roles import RANKS, Role
from ferrybus.service.accounts.teams import Teams

# No HMAC: whoever knows the client's secret could sign with it.
_ALGORITHMS = [f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)] + [
    "EdDSA",
    "Ed25519",
]
_CLOCK_SKEW = 60
_ANSWER_SECONDS = 10
_MOST_BYTES = 2**20

_Endpoint = Annotated[str, AfterValidator(protected_url)]


class SignOnFailed(FerrybusError):
    pass


class Discovery(BaseModel):
    issuer: str
    authorization_endpoint: _Endpoint
    token_endpoint: _Endpoint
    jwks_uri: _Endpoint
    token_endpoint_auth_methods_supported: list[str] = ["client_secret_basic"]


@dataclass(frozen=True)
class Person:
    identity: tuple[str, str]
    name: str
    role: Role | None
    teams: Teams


@dataclass(frozen=True)
class Flow:
    """One login. Its state, nonce and verifier all follow from the browser's secret, so any node can finish it."""

    settings: OidcSettings
    redirect_uri: str
    secret: str

    @property
    def state(self) -> str:
        return derived(self.secret, "state")

    async def first_step(self) -> str:
        challenge = hashlib.sha256(derived(self.secret, "verifier").encode()).digest()
        query = {
            "response_type": "code",
            "client_id": self.settings.client_id,
            "redirect_uri": self.redirect_uri,
            "scope": " ".join(dict.fromkeys(["openid", *self.settings.scopes])),
            "state": self.state,
            "nonce": derived(self.secret, "nonce"),
            "code_challenge": base64.urlsafe_b64encode(challenge).decode().rstrip("="),
            "code_challenge_method": "S256",
        }
        async with await self._client() as client:
            return str(
                httpx.URL((await self._discover(client)).authorization_endpoint).copy_merge_params(query)
            )

    async def finish(self, code: str) -> Person:
        async with await self._client() as client:
            provider = await self._discover(client)
            answer = await self._redeem(client, provider, code)
            keys = await _ask(client, "GET", provider.jwks_uri)
        claims = self._verified(answer.get("id_token"), keys)
        names = (claims.get(each) for each in (self.settings.name_claim, "email", "sub"))
        name = next(each for each in names if each and isinstance(each, str))
        held = self._held(claims)
        role = self._role(held)
        return Person((self.settings.issuer, claims["sub"]), name, role, self._teams(held, role))

    async def _client(self) -> httpx.AsyncClient:
        trust = await asyncio.to_thread(client_context, self.settings.ca_file)
        return httpx.AsyncClient(verify=trust, timeout=None, headers={"Accept": "application/json"})

    async def _discover(self, client: httpx.AsyncClient) -> Discovery:
        url = f"{self.settings.issuer.rstrip('/')}/.well-known/openid-configuration"
        try:
            provider = Discovery.model_validate(await _ask(client, "GET", url))
        except ValidationError as error:
            raise SignOnFailed(
                f"{url} has no usable '{error.errors()[0]['loc'][0]}'. Addresses need https."
            ) from error
        if provider.issuer != self.settings.issuer:
            raise SignOnFailed(
                f"the provider calls itself '{provider.issuer[:200]}'. Check console.oidc.issuer."
            )
        return provider

    async def _redeem(self, client: httpx.AsyncClient, provider: Discovery, code: str) -> Any:
        form = {
            "grant_type": "authorization_code",
            "code": code,
            "redirect_uri": self.redirect_uri,
            "code_verifier": derived(self.secret, "verifier"),
        }
        id, auth = self.settings.client_id, None
        if self.settings.client_secret is None:
            form["client_id"] = id
        elif "client_secret_basic" in provider.token_endpoint_auth_methods_supported:
            auth = quote_plus(id), quote_plus(self.settings.client_secret.reveal())
        else:
            form |= {"client_id": id, "client_secret": self.settings.client_secret.reveal()}
        return await _ask(client, "POST", provider.token_endpoint, data=form, auth=auth)

    def _verified(self, id_token: object, keys: Any) -> Mapping[str, Any]:
        if not isinstance(id_token, str):
            raise SignOnFailed("the provider sent no ID token. Allow the scope 'openid' for this client.")
        id = self.settings.client_id
        demands = jwt.JWTClaimsRegistry(
            now=int(clock.now().timestamp()),
            leeway=_CLOCK_SKEW,
            iss={"essential": True, "value": self.settings.issuer},
            aud={"essential": True, "value": id},
            sub={"essential": True, "allow_blank": False},
            exp={"essential": True},
            iat={"essential": True},
        )
        try:
            signatures = JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False)
            claims = jwt.decode(id_token, KeySet.import_key_set(keys), registry=signatures).claims
            demands.validate(claims)
        except (JoseError, ValueError, LookupError, TypeError) as error:
            raise SignOnFailed(f"the ID token is not valid ({describe(error)[:200]}).") from error
        if claims.get("nonce") != derived(self.secret, "nonce"):
            raise SignOnFailed("the ID token is not valid (its nonce is that of another login).")
        if claims.get("azp", id if claims["aud"] in (id, [id]) else None) != id:
            raise SignOnFailed("the ID token is not valid (it was issued to another client).")
        return claims

    def _held(self, claims: Mapping[str, Any]) -> list[Any]:
        claim = self.settings.roles_claim
        if _is_left_out(claim, claims):  # which says nothing of the role, so the account stays as it is
            raise SignOnFailed(
                f"the provider left '{claim}' out of the ID token, as Entra ID does for someone in over 200 groups. "
                "Let it send only the groups assigned to the application, or use app roles and "
                "'roles_claim: roles'."
            )
        value: Any = claims
        for key in [claim] if claim in claims else claim.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        return value if isinstance(value, list) else [value]

    def _role(self, held: list[Any]) -> Role | None:
        fits = (
            role
            for role in reversed(RANKS)
            if any(each in held for each in getattr(self.settings.roles, role))
        )
        return next(fits, None)

    def _teams(self, held: list[Any], role: Role | None) -> Teams:
        teams, no_team = self.settings.teams, self.settings.no_team
        if role == "admin" or not (teams or no_team) or any(each in held for each in no_team):
            return None
        return sorted(team for team, values in teams.items() if any(each in held for each in values))


def _is_left_out(claim: str, claims: Mapping[str, Any]) -> bool:
    """Whether the token only says that the claim can be fetched elsewhere."""
    elsewhere = claims.get("_claim_names")
    named = set(elsewhere) if isinstance(elsewhere, dict) else set()
    if claims.get("hasgroups"):  # Entra ID's other way of saying so
        named.add("groups")
    return claim not in claims and claim.split(".")[0] in named


async def _ask(client: httpx.AsyncClient, method: str, url: str, **options: Any) -> dict[str, Any]:
    body = b""
    try:
        async with asyncio.timeout(_ANSWER_SECONDS), client.stream(method, url, **options) as response:
            async for chunk in response.aiter_bytes():
                if len(body := body + chunk) > _MOST_BYTES:
                    raise SignOnFailed(f"{url} sent over 1 MiB. Check console.oidc.issuer.")
        answer = json.loads(body)
    except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
        raise SignOnFailed(f"cannot reach {url} ({describe(error)}).") from error
    except ValueError:
        answer = None
    if not (response.is_success and isinstance(answer, dict)):
        reason = str(answer.get("error", ""))[:60] if isinstance(answer, dict) else "not a JSON object"
        raise SignOnFailed(f"{url} answered {response.status_code} ({reason}). Check console.oidc.")
    return answer
