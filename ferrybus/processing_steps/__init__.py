"""Steps: what happens to a file on its way. Plug-ins import what they need from here."""

from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.plugins import Registry
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import Settings
from ferrybus.processing_steps.base import File, Output, Step, StepContext, StepError

STEPS: Registry[Step] = Registry(
    kind="step",
    group="ferrybus.steps",
    base=Step,  # type: ignore[type-abstract]
    built_in={
        "backup": "ferrybus.processing_steps.backup:Backup",
        "bulk_log": "ferrybus.processing_steps.bulk_log:BulkLog",
        "encoding": "ferrybus.processing_steps.encoding:Encoding",
        "passthrough": "ferrybus.processing_steps.passthrough:Passthrough",
        "xslt": "ferrybus.processing_steps.xslt:Xslt",
    },
)

__all__ = [
    "STEPS",
    "File",
    "Output",
    "Secret",
    "SettingError",
    "Settings",
    "Step",
    "StepContext",
    "StepError",
]
