"""What both object stores can be told."""

import re
from typing import Annotated, NamedTuple
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import Duration, LocalPath, Settings


def service_url(text: str) -> str:
    """The one spelling. The message never quotes the text, which may hold a token."""
    try:
        url = urlsplit(text.strip())
        usable = url.scheme in ("https", "http") and url.hostname and url.port != 0
    except ValueError:
        usable = False
    if not usable or not text.isascii() or len(text.split()) != 1:
        raise ValueError("write a whole URL, such as https://storage.example.com:9000.")
    if url.query or url.fragment or "@" in url.netloc:
        raise ValueError(
            "this is written to the log, so it cannot hold a login or a token. They have own keys."
        )
    host = url.netloc.lower().removesuffix(":443" if url.scheme == "https" else ":80")
    return f"{url.scheme}://{host}{url.path.rstrip('/')}"


ServiceUrl = Annotated[str, AfterValidator(service_url)]


class ObjectStoreSettings(Settings):
    url: ServiceUrl | None = None
    """The service."""
    ca_file: LocalPath | None = None
    """Certificates to trust besides the system's, in PEM or DER format."""
    timeout: Annotated[Duration, Field(gt=0)] = 60
    """How long to wait for a connection, and for any progress."""

    @property
    def service(self) -> str:
        """The URL before the name of the bucket or container."""
        raise NotImplementedError


class AwsKeys(NamedTuple):
    access_key: str
    secret_key: str
    token: str | None


def one_word(key: str, secret: Secret) -> str:
    """A key or token, which goes into a header. Spaces around it come from pasting."""
    value = secret.reveal().strip()
    if not re.fullmatch("[!-~]+", value):
        raise SettingError(key, f"'{key}' is empty, or holds a space or a character that no key has.")
    return value
