"""Amazon S3, and the services that speak its protocol."""

import os
import re
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from ferrybus.endpoints.errors import Denied, EndpointError, Missing, Unreachable
from ferrybus.endpoints.objects.endpoint import ObjectStoreEndpoint
from ferrybus.endpoints.objects.settings import ObjectStoreSettings, ServiceUrl, one_word
from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.plugins import Extra
from ferrybus.foundation.secrets import Secret

if TYPE_CHECKING:
    from obstore.store import S3Credential, S3Store

# obstore takes the first of these whose variables are set, in this order.
_AMBIENT = (
    ("keys", {"AWS_ACCESS_KEY_ID"}),
    ("keys", {"AWS_SECRET_ACCESS_KEY"}),
    ("web_identity", {"AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"}),
    ("container", {"AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"}),
    ("container", {"AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"}),
    ("instance", set[str]()),
)


class S3Settings(ObjectStoreSettings):
    bucket: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$")]
    """The bucket's name alone. It must exist."""
    region: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")] | None = None
    """The bucket's region, such as `eu-north-1`. With `url`, the default is `us-east-1`."""
    url: ServiceUrl | None = None
    """The service, without the bucket, if it is not Amazon's own. Only `http://` turns TLS off."""
    access_key_id: Secret | None = None
    """The id of an access key."""
    secret_access_key: Secret | None = None
    """That key's secret."""
    session_token: Secret | None = None
    """The token that belongs to a temporary key."""
    role: Literal["instance", "container", "web_identity"] | None = None
    """In place of keys: the role of this EC2 instance, of this ECS task or EKS pod, or of a web identity."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not (self.region or self.url):
            raise SettingError("region", "set the bucket's 'region', or the 'url' of another service.")
        if self.role and (self.access_key_id or self.secret_access_key or self.session_token):
            raise SettingError("role", "'role' and keys are both set. Keep one way of logging in.")
        if not (self.role or (self.access_key_id and self.secret_access_key)):
            missing = "secret_access_key" if self.access_key_id else "access_key_id"
            raise SettingError(missing, "set 'access_key_id' and 'secret_access_key', or 'role'.")
        return self

    @property
    def service(self) -> str:
        domain = "amazonaws.com.cn" if str(self.region).startswith("cn-") else "amazonaws.com"
        return self.url or f"https://s3.{self.region}.{domain}"


class S3Endpoint(ObjectStoreEndpoint):
    """A bucket in Amazon S3 or a compatible service."""

    settings: S3Settings
    extra = Extra("s3", "obstore")
    noun = "bucket"
    most_parts = 10_000

    @property
    def address(self) -> str:
        return f"{self.settings.url or 's3:/'}/{self.settings.bucket}"

    @property
    def login_keys(self) -> str:
        if self.settings.role:
            return "'role'"
        return "'access_key_id' and 'secret_access_key'" + " and 'session_token'" * bool(
            self.settings.session_token
        )

    def open_store(self, options: dict[str, Any]) -> "S3Store":
        from obstore.store import S3Store

        if self.settings.role:
            self._require_role()
        else:
            keys = self._keys()
            options = options | {"credential_provider": lambda: keys}
        return S3Store(
            self.settings.bucket,
            region=self.settings.region or "us-east-1",
            endpoint=self.settings.service,
            aws_endpoint_url_s3=self.settings.service,
            virtual_hosted_style_request=False,
            s3_express=False,
            skip_signature=False,
            conditional_put="etag",
            disable_bulk_delete=True,
            **options,
        )

    def explain(self, error: Exception) -> EndpointError:
        asked = re.search(r"Error performing [A-Z]+ (\S+)", str(error))
        if (
            self.settings.role
            and asked
            and not asked[1].startswith(f"{self.settings.service}/{self.settings.bucket}")
        ):
            return Unreachable(
                f"no credentials came for 'role: {self.settings.role}'. Check that there is one."
            )
        return super().explain(error)

    async def delete(self, key: str) -> None:
        with suppress(Denied):  # S3 reports success for a key that is not there, so look first
            if (await self.stat(f"/{key}")).kind != "file":
                raise Missing("no such object")
        async with self.asking() as store:
            await store.delete_async(key)

    def _keys(self) -> "S3Credential":
        settings = self.settings
        assert settings.access_key_id
        assert settings.secret_access_key
        return {
            "access_key_id": one_word("access_key_id", settings.access_key_id),
            "secret_access_key": one_word("secret_access_key", settings.secret_access_key),
            "token": one_word("session_token", settings.session_token) if settings.session_token else None,
            "expires_at": None,
        }

    def _require_role(self) -> None:
        role = self.settings.role
        found, variables = next(each for each in _AMBIENT if each[1] <= os.environ.keys())
        if found == "instance" != role:
            needed = ", or ".join(" and ".join(sorted(names)) for name, names in _AMBIENT if name == role)
            raise SettingError("role", f"'role: {role}' needs {needed} in the environment.")
        if found != role:
            raise SettingError("role", f"{min(variables)} would override 'role: {role}'. Unset it.")
