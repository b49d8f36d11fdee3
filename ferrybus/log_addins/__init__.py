"""Addins: what consumes the log's events. Plug-ins import what they need from here."""

from ferrybus.bus.events import Event
from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.plugins import Registry
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import Settings
from ferrybus.log_addins.base import Addin, AddinContext, CannotHandle, Unavailable

ADDINS: Registry[Addin] = Registry(
    kind="addin",
    group="ferrybus.addins",
    base=Addin,  # type: ignore[type-abstract]
    built_in={
        "bulk_log": "ferrybus.log_addins.bulk_log:BulkLog",
        "jsonl": "ferrybus.log_addins.jsonl:JsonLines",
        "kafka": "ferrybus.log_addins.kafka:KafkaForwarder",
        "servicebus": "ferrybus.log_addins.servicebus:ServiceBusForwarder",
        "transfer_view": "ferrybus.log_addins.transfer_view:TransferView",
        "webhook": "ferrybus.log_addins.webhook:Webhook",
    },
)

__all__ = [
    "ADDINS",
    "Addin",
    "AddinContext",
    "CannotHandle",
    "Event",
    "Secret",
    "SettingError",
    "Settings",
    "Unavailable",
]
