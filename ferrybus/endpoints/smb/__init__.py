"""The `smb` endpoint. smbprotocol loads only when the server is needed."""

from ferrybus.endpoints.smb.endpoint import SmbEndpoint
from ferrybus.endpoints.smb.settings import SmbSettings

__all__ = ["SmbEndpoint", "SmbSettings"]
