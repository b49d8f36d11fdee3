from collections.abc import Iterator

from ferrybus.processing_steps.base import File, Step, StepContext


class Passthrough(Step):
    """Passes the file on unchanged, and records its size and hash."""

    in_tests = "run"
    is_brief = True

    def process(self, file: File, context: StepContext) -> Iterator[File]:
        yield file
