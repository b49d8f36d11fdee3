"""Running one step on one file, as the engine does."""

from datetime import UTC, datetime

from ferrybus.foundation.macros import MacroValues
from ferrybus.processing_steps import STEPS, File, StepContext

TIME = datetime(2008, 8, 26, 7, 5, 9, tzinfo=UTC)


def make_step(kind, folder, values):
    step_class = STEPS.load(kind, folder)
    step = step_class(step_class.settings_model().parse(values, folder))
    step.check()
    return step


def context_for(name="a.xml", key="key1", transfer="payments"):
    return StepContext(MacroValues(TIME, transfer_name=transfer, file_name=name), key)


def run_step(step, file, context=None):
    """The step's one output, as the next step would get it."""
    (output,) = step.process(file, context or context_for(file.name))
    if isinstance(output, File):
        return output
    content = output.content if isinstance(output.content, bytes) else b"".join(output.content)
    made = File.of(output.name, content)
    return File(made.name, made.size, made.sha256, made.opener, output.encoding)
