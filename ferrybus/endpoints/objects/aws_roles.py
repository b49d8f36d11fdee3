"""The keys of one named AWS role. botocore's default chain, which guesses, is never used."""

import os
from datetime import datetime
from typing import Any

from botocore import UNSIGNED
from botocore.config import Config
from botocore.credentials import AssumeRoleWithWebIdentityCredentialFetcher
from botocore.exceptions import BotoCoreError, ClientError
from botocore.session import Session
from botocore.utils import ContainerMetadataFetcher, FileWebIdentityTokenLoader, InstanceMetadataFetcher

from ferrybus.endpoints.errors import Unreachable
from ferrybus.endpoints.objects.settings import AwsKeys
from ferrybus.endpoints.tokens import Token
from ferrybus.foundation.errors import SettingError


def fetch_keys(role: str, region: str, timeout: float) -> Token[AwsKeys]:
    """Blocks. A refusal may pass too, as the platform renews its token files, and it locks no account."""
    try:
        if role == "container":
            found = _of_container()
        else:
            found = _of_instance(timeout) if role == "instance" else _of_web_identity(region, timeout)
        keys = AwsKeys(found["access_key"], found["secret_key"], found["token"])
        return Token(keys, datetime.fromisoformat(found["expiry_time"].replace("UTC", "Z")).timestamp())
    except SettingError:
        raise
    except (BotoCoreError, ClientError, OSError, KeyError, ValueError) as error:
        code = f" ({error.response.get('Error', {}).get('Code')})" if isinstance(error, ClientError) else ""
        raise Unreachable(f"no credentials came for 'role: {role}'{code}. Check that there is one.") from None


def _of_instance(timeout: float) -> Any:
    url = os.environ.get("AWS_METADATA_ENDPOINT") or os.environ.get("AWS_EC2_METADATA_SERVICE_ENDPOINT")
    fetcher = InstanceMetadataFetcher(min(timeout, 5), config={"ec2_metadata_service_endpoint": url})
    return fetcher.retrieve_iam_role_credentials()


def _of_container() -> Any:
    fetcher = ContainerMetadataFetcher()
    if path := os.environ.get("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"):
        found = fetcher.retrieve_uri(path)
    else:
        url, token_file = _variables(
            "container", "AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"
        )
        with open(token_file) as token:
            found = fetcher.retrieve_full_uri(url, {"Authorization": token.read().strip()})
    names = ("access_key", "secret_key", "token", "expiry_time")
    values = (found[name] for name in ("AccessKeyId", "SecretAccessKey", "Token", "Expiration"))
    return dict(zip(names, values, strict=True))


def _of_web_identity(region: str, timeout: float) -> Any:
    token_file, arn = _variables("web_identity", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN")

    def sts(service: str, **_: object) -> Any:
        config = Config(
            signature_version=UNSIGNED,
            connect_timeout=timeout,
            read_timeout=timeout,
            retries={"total_max_attempts": 1},
            ignore_configured_endpoint_urls=True,
        )
        url = os.environ.get("AWS_ENDPOINT_URL_STS")
        return Session().create_client(service, region, endpoint_url=url, config=config)

    name = {"RoleSessionName": os.environ.get("AWS_ROLE_SESSION_NAME", "WebIdentitySession")}
    loader = FileWebIdentityTokenLoader(token_file)
    return AssumeRoleWithWebIdentityCredentialFetcher(sts, loader, arn, name).fetch_credentials()


def _variables(role: str, *names: str) -> list[str]:
    if not all(name in os.environ for name in names):
        other = "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI, or " if role == "container" else ""
        raise SettingError("role", f"'role: {role}' needs {other}{' and '.join(names)} in the environment.")
    return [os.environ[name] for name in names]
