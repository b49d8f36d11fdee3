"""What a transfer or a route says under `reply`."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

from pydantic import Field, model_validator

from ferrybus.foundation.settings import Duration, Settings
from ferrybus.processing_steps.conditions import Condition, ValueName

ASKERS = "x-askers"  # the key under which a gateway is told of them


class ReplySettings(Settings):
    fetcher: str = Field(alias="from", min_length=1)
    """The transfer that fetches the replies."""
    key: ValueName
    """The value that a sent file and its reply have in common. Both transfers extract it under this name."""
    accepted_if: Condition
    """A reply that accepts the file. To take any reply as a receipt, write `{match: "*"}`."""
    refused_if: Condition | None = None
    """A reply that refuses the file. It is tested first."""
    pending_if: Condition | None = None
    """A reply that settles nothing, so that the file goes on waiting. It is tested second."""
    within: Annotated[Duration, Field(gt=0)]
    """How long after its delivery a file without an answer is overdue, such as 2h."""
    when: Condition | None = None
    """Which of that transfer's files are replies. Default: all."""
    order_by: ValueName | None = None
    """A value of the reply, a number or an ISO 8601 time, that shows which of two is the later. Default: the
    modification times of their files."""
    remember: Annotated[Duration, Field(gt=0)] = 90 * 86400.0
    """How long after a file was due or answered a further reply is still matched with it."""

    @model_validator(mode="before")
    @classmethod
    def _names_acceptance(cls, written: Any) -> Any:
        if isinstance(written, dict) and "refused_if" in written and "accepted_if" not in written:
            raise ValueError(
                "'accepted_if' is missing, and a status that you have not thought of must not pass for accepted. "
                "Add it, such as {value: {status: [ACCP, ACSC]}}."
            )
        return written

    @property
    def conditions(self) -> dict[str, Condition]:
        """By their keys, in the order in which they are tested."""
        keys = ("when", "refused_if", "pending_if", "accepted_if")
        return {key: condition for key in keys if (condition := getattr(self, key))}


class Asker(NamedTuple):
    """A transfer, or one of its routes, that awaits replies."""

    transfer: str
    route: str
    routes: Sequence[str]  # all of that transfer's
    settings: ReplySettings
