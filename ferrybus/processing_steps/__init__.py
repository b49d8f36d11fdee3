"""Steps: what happens to a file on its way. Plug-ins import what they need from here."""

from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.plugins import Registry
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import Settings
from ferrybus.processing_steps.base import BadContent, File, Output, Step, StepContext, StepError

STEPS: Registry[Step] = Registry(
    kind="step",
    group="ferrybus.steps",
    base=Step,  # type: ignore[type-abstract]
    built_in={
        "approve": "ferrybus.processing_steps.approve:Approve",
        "backup": "ferrybus.processing_steps.backup.step:Backup",
        "bulk_log": "ferrybus.processing_steps.bulk_log:BulkLog",
        "command": "ferrybus.processing_steps.command:Command",
        "convert": "ferrybus.processing_steps.formats.convert:Convert",
        "encoding": "ferrybus.processing_steps.encoding.step:Encoding",
        "extract": "ferrybus.processing_steps.extract:Extract",
        "gunzip": "ferrybus.processing_steps.archives.gzip_steps:Gunzip",
        "gzip": "ferrybus.processing_steps.archives.gzip_steps:Gzip",
        "passthrough": "ferrybus.processing_steps.passthrough:Passthrough",
        "pgp_decrypt": "ferrybus.processing_steps.pgp.decrypt:PgpDecrypt",
        "pgp_encrypt": "ferrybus.processing_steps.pgp.encrypt:PgpEncrypt",
        "pgp_sign": "ferrybus.processing_steps.pgp.sign:PgpSign",
        "pgp_verify": "ferrybus.processing_steps.pgp.verify:PgpVerify",
        "split": "ferrybus.processing_steps.formats.split:Split",
        "unzip": "ferrybus.processing_steps.archives.unzip:Unzip",
        "validate": "ferrybus.processing_steps.validate:Validate",
        "xslt": "ferrybus.processing_steps.xslt:Xslt",
        "zip": "ferrybus.processing_steps.archives.zip_step:Zip",
    },
)

__all__ = [
    "STEPS",
    "BadContent",
    "File",
    "Output",
    "Secret",
    "SettingError",
    "Settings",
    "Step",
    "StepContext",
    "StepError",
]
