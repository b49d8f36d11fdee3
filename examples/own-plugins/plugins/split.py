from itertools import count, islice

from pydantic import Field

from ferrybus.processing_steps import Output, Settings, Step, StepError


class SplitSettings(Settings):
    lines: int = Field(1000, ge=1)
    """How many lines each part gets below the header."""


class Split(Step):
    """Cuts a text file into parts, each of which starts with its header line."""

    settings: SplitSettings
    in_tests = "run"  # it has no side effect

    def process(self, file, context):
        with file.open() as reader:
            header = reader.readline()
            for number in count(1):
                lines = list(islice(reader, self.settings.lines))
                if not lines:
                    break
                yield Output(f"part{number}_{file.name}", [header, *lines])
        if number == 1:
            raise StepError("it has no lines below the header. Export it again.")
        context.details["parts"] = number - 1
