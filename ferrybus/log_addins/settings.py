"""What every addin's configuration can say."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from ferrybus.bus.filters import compile_filter
from ferrybus.foundation.settings import Duration, Settings
from ferrybus.log_addins.base import Addin


def _check_filter(text: str) -> str:
    compile_filter(text)
    return text


class SubscriptionSettings(Settings):
    filter: Annotated[str, AfterValidator(_check_filter)] = ""
    """Only events that match this filter. Default: all."""
    start: Literal["beginning", "now"] = "beginning"
    """Where in the log it starts, the first time that it runs."""
    time_limit: Annotated[Duration, Field(gt=0)] = 60.0
    """A call that takes longer counts as a failure."""


@dataclass(frozen=True)
class Subscription:
    name: str
    settings: SubscriptionSettings
    create: Callable[[], Addin]  # a new instance, with its context
