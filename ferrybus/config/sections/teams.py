"""The section `teams`."""

from typing import Annotated

from pydantic import Field

from ferrybus.foundation.settings import OneOrMany, Settings


class TeamSettings(Settings):
    groups: OneOrMany[Annotated[str, Field(min_length=1)]]
    """Its members see only the transfers and routines whose `group` is one of these."""
