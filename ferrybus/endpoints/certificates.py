"""Reading a `ca_file` in the forms in which partners hand one out."""

import ssl
from pathlib import Path

from ferrybus.foundation.errors import SettingError, describe


def read_authorities(path: Path) -> str:
    """Its certificates as PEM text."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise SettingError("ca_file", f"cannot read it: {describe(error)}") from None
    if b"-----BEGIN" in content:
        pem = "".join(f"{line.strip()}\n" for line in content.decode("ascii", "ignore").splitlines())
    else:
        pem = ssl.DER_cert_to_PEM_cert(content)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except (ssl.SSLError, ValueError):
        raise SettingError("ca_file", f"{path} holds no certificate in PEM or DER format.") from None
    return pem
