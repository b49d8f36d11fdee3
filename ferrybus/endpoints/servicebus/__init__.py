"""The `servicebus` endpoint. The SDK is an extra, and loads only when the broker is needed."""

from ferrybus.endpoints.servicebus.endpoint import ServiceBusEndpoint
from ferrybus.endpoints.servicebus.settings import ServiceBusSettings

__all__ = ["ServiceBusEndpoint", "ServiceBusSettings"]
