"""AWS Signature Version 4, as S3 wants it. botocore's signer would add a tenth of a second to each start."""

import hashlib
import hmac
from datetime import datetime
from urllib.parse import urlsplit

from ferrybus.endpoints.objects.settings import AwsKeys


def signed_headers(
    keys: AwsKeys,
    region: str,
    now: datetime,
    *,
    method: str,
    url: str,
    headers: dict[str, str],
    body: bytes | bytearray,
) -> dict[str, str]:
    """`headers`, whose names are in lower case, with the signature. `url` is fully escaped, and `now` in UTC."""
    parts, time, content = urlsplit(url), f"{now:%Y%m%dT%H%M%SZ}", hashlib.sha256(body).hexdigest()
    headers = headers | {"host": parts.netloc, "x-amz-date": time, "x-amz-content-sha256": content}
    if keys.token:
        headers["x-amz-security-token"] = keys.token
    names = sorted(headers)
    query = sorted(pair.partition("=") for pair in parts.query.split("&") if pair)
    request = [
        method,
        parts.path,
        "&".join(f"{name}={value}" for name, _, value in query),
        *(f"{name}:{' '.join(headers[name].split())}" for name in names),
        "",
        ";".join(names),
        content,
    ]
    scope = [time[:8], region, "s3", "aws4_request"]
    digest = hashlib.sha256("\n".join(request).encode()).hexdigest()
    signature = f"AWS4{keys.secret_key}".encode()
    for part in (*scope, f"AWS4-HMAC-SHA256\n{time}\n{'/'.join(scope)}\n{digest}"):
        signature = hmac.digest(signature, part.encode(), "sha256")
    headers["authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={keys.access_key}/{'/'.join(scope)},"
        f" SignedHeaders={';'.join(names)}, Signature={signature.hex()}"
    )
    return headers
