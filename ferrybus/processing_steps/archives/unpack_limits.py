"""How much a compressed file may unpack to."""

from typing import Annotated

from pydantic import Field

from ferrybus.foundation.settings import Settings, Size
from ferrybus.foundation.text import byte_size
from ferrybus.processing_steps.base import StepError

# Padded records can shrink a thousandfold, and this much does no harm.
_ANY_RATIO_UP_TO = 64 * 2**20


class UnpackLimits(Settings):
    max_size: Annotated[Size, Field(gt=0)] = Field(default="4GiB", validate_default=True)
    """The most that one file may unpack to, in all. The state folder needs that much room."""

    max_ratio: int = Field(default=200, ge=1)
    """How many times its own size a file may unpack to. Up to 64 MiB, any ratio passes."""

    def require_within(self, unpacked: int, packed: int) -> None:
        if unpacked > self.max_size:
            raise StepError(
                f"the file unpacks to more than {byte_size(self.max_size)}. "
                "Raise the step's 'max_size' if that is expected."
            )
        if unpacked > max(_ANY_RATIO_UP_TO, packed * self.max_ratio):
            raise StepError(
                f"the file has {byte_size(packed)} and unpacks to over {self.max_ratio} times as much. "
                "Raise the step's 'max_ratio' if that is expected."
            )
