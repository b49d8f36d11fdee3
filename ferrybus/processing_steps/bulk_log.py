from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from ferrybus.foundation.settings import Duration, Settings
from ferrybus.processing_steps.base import File, Step, StepContext


class BulkLogSettings(Settings):
    retain: Annotated[Duration, Field(gt=0)] | None = None
    """Delete the copy after this long, rounded up to a whole day. By default it is kept."""


class BulkLog(Step):
    """Keeps the file, as it is at this point, in the content store, and passes it on unchanged."""

    settings: BulkLogSettings
    in_tests = "skip"
    is_brief = True

    def process(self, file: File, context: StepContext) -> Iterator[File]:
        context.retain(file, self.settings.retain)
        yield file
