"""The `monitors` section of the configuration."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from ferrybus.bus.filters import compile_filter
from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.mail_addresses import Recipients
from ferrybus.foundation.references import read_named_file
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import Duration, LocalPath, OneOrMany, Settings


def _filter(text: str) -> str:
    compile_filter(text)
    return text


class MonitorSettings(Settings):
    filter: Annotated[str, AfterValidator(_filter)] = 'EntryType = "Error"'
    """Which events are mailed. `true` takes all."""
    to: Recipients | None = None
    """The recipients of mail: a list, or one text with `;` between them."""
    to_owners: bool = False
    """Also mail each transfer's `owner`, who gets only the events of their own transfers."""
    notify: OneOrMany[Secret] = Field([], max_length=20)
    """Apprise URLs of channels, such as in Teams or Slack, beside or in place of `to`."""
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

    @model_validator(mode="after")
    def _tells_someone(self) -> Self:
        if not (self.sends_mail or self.notify):
            raise SettingError("to", "this is missing. Add it, or 'notify' or 'to_owners'.")
        if not self.sends_mail and (self.body is not None or self.body_file):
            raise SettingError(
                "body_file" if self.body_file else "body", "this is for mail. Add 'to', or remove this."
            )
        return self

    @property
    def sends_mail(self) -> bool:
        return bool(self.to or self.to_owners)

    @property
    def channels(self) -> dict[str, Secret]:
        """The URLs in `notify`, by names that are safe to show."""
        return {f"channel {url.label}": url for url in self.notify}

    @property
    def ways_out(self) -> list[str]:
        """Its channels, and the empty name if it uses the mail server."""
        return [*self.channels, *[""] * self.sends_mail]

    @property
    def has_templates(self) -> bool:
        return not (self.subject is None and self.body is None and self.body_file is None)

    def read_body(self) -> str | None:
        return read_named_file(self.body_file, "the template") if self.body_file else self.body
