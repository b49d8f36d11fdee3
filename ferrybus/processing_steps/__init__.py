"""Steps: what happens to a file on its way. Plug-ins import what they need from here."""

from ferrybus.foundation.plugins import Registry
from ferrybus.processing_steps.base import File, Output, Step, StepContext, StepError

STEPS: Registry[Step] = Registry(
    kind="step",
    group="ferrybus.steps",
    base=Step,
    built_in={
        "backup": "ferrybus.processing_steps.backup:Backup",
        "encoding": "ferrybus.processing_steps.encoding:Encoding",
        "passthrough": "ferrybus.processing_steps.passthrough:Passthrough",
        "xslt": "ferrybus.processing_steps.xslt:Xslt",
    },
)

__all__ = ["STEPS", "File", "Output", "Step", "StepContext", "StepError"]
