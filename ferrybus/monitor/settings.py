"""The `monitors` section of the configuration."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from ferrybus.bus.filters import compile_filter
from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.mail_addresses import Recipients
from ferrybus.foundation.references import read_named_file
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import Duration, LocalPath, Settings


def _filter(text: str) -> str:
    compile_filter(text)
    return text


class MonitorSettings(Settings):
    filter: Annotated[str, AfterValidator(_filter)] = 'EntryType = "Error"'
    """Which events are mailed. `true` takes all."""
    to: Recipients
    """The recipients: a list, or one text with `;` between them."""
    subject: str | None = None
    """A Liquid template for the subject. Default: the state in a few words."""
    body: str | None = None
    """A Liquid template for the body, in HTML. Default: the state, then a table of the events."""
    body_file: LocalPath | None = None
    """A UTF-8 file that holds the template for the body."""
    max_events: Annotated[int, Field(ge=0)] = 200
    """The most rows in one mail, or 0 for all. Further events are counted and attached."""
    look_back: Duration = 3600.0
    """How far back the monitor looks, the first time that it runs. External XML is read whole."""
    least_interval: Duration = 60.0
    """In `serve`, the least time between two mails. What comes meanwhile goes in the next one."""
    remind_after: Annotated[Duration, Field(gt=0)] = 900.0
    """How long repeats of a known failure are gathered. Each further wait is four times as long, up to a day."""
    poll_every: Annotated[Duration, Field(gt=0)] = 30.0
    """In `serve`, how often an outside source is read and reminders are looked for."""
    heartbeat: Secret | None = None
    """A URL to GET after each pass that left nothing stuck, so that another system notices silence."""

    @model_validator(mode="after")
    def _one_body(self) -> Self:
        if self.body is not None and self.body_file:
            raise SettingError("body_file", "there is a 'body' too. Remove one of them.")
        return self

    @property
    def has_templates(self) -> bool:
        return not (self.subject is None and self.body is None and self.body_file is None)

    def read_body(self) -> str | None:
        return read_named_file(self.body_file, "the template") if self.body_file else self.body
