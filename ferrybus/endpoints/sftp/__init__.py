"""The `sftp` endpoint. asyncssh is slow to import, so it loads only when a key or the server is needed."""

from ferrybus.endpoints.sftp.endpoint import SftpEndpoint
from ferrybus.endpoints.sftp.settings import SftpSettings

__all__ = ["SftpEndpoint", "SftpSettings"]
