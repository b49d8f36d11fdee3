"""The `ftp` endpoint. aioftp loads only when the server is needed."""

from ferrybus.endpoints.ftp.endpoint import FtpEndpoint
from ferrybus.endpoints.ftp.settings import FtpSettings

__all__ = ["FtpEndpoint", "FtpSettings"]
