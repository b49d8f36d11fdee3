"""Endpoints: the systems that files come from and go to. Plug-ins import what they need from here."""

from ferrybus.endpoints.base import Endpoint, Entry, FolderEndpoint
from ferrybus.endpoints.blocking import BlockingFolderEndpoint
from ferrybus.endpoints.errors import (
    Denied,
    EndpointError,
    Exists,
    LoginFailed,
    Missing,
    Passing,
    Rejected,
    TryLater,
    Unreachable,
    Unsupported,
)
from ferrybus.endpoints.queue import Message, QueueEndpoint
from ferrybus.endpoints.sending import Answer, Outgoing, SendingEndpoint
from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.plugins import Registry
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import Settings

ENDPOINTS: Registry[Endpoint] = Registry(
    kind="endpoint",
    group="ferrybus.endpoints",
    base=Endpoint,  # type: ignore[type-abstract]
    built_in={
        "azure_blob": "ferrybus.endpoints.objects.azure_blob:AzureBlobEndpoint",
        "file": "ferrybus.endpoints.local.endpoint:FileEndpoint",
        "ftp": "ferrybus.endpoints.ftp:FtpEndpoint",
        "http": "ferrybus.endpoints.http.endpoint:HttpEndpoint",
        "imap": "ferrybus.endpoints.imap.endpoint:ImapEndpoint",
        "mail": "ferrybus.endpoints.mail.destination:MailEndpoint",
        "s3": "ferrybus.endpoints.objects.s3:S3Endpoint",
        "servicebus": "ferrybus.endpoints.servicebus:ServiceBusEndpoint",
        "sftp": "ferrybus.endpoints.sftp:SftpEndpoint",
        "sftp_paramiko": "ferrybus.endpoints.sftp_paramiko:ParamikoEndpoint",
        "smb": "ferrybus.endpoints.smb:SmbEndpoint",
    },
)

__all__ = [
    "ENDPOINTS",
    "Answer",
    "BlockingFolderEndpoint",
    "Denied",
    "Endpoint",
    "EndpointError",
    "Entry",
    "Exists",
    "FolderEndpoint",
    "LoginFailed",
    "Message",
    "Missing",
    "Outgoing",
    "Passing",
    "QueueEndpoint",
    "Rejected",
    "Secret",
    "SendingEndpoint",
    "SettingError",
    "Settings",
    "TryLater",
    "Unreachable",
    "Unsupported",
]
