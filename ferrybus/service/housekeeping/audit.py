"""Expires old records of the audit trail, and sends a checkpoint on its way."""

import asyncio
import posixpath
from datetime import timedelta

from ferrybus.audit.checkpoints import Signed, make_checkpoint
from ferrybus.audit.expiry import expire
from ferrybus.config.endpoint import EndpointConfig
from ferrybus.config.model import Config
from ferrybus.config.sections.audit import CheckpointSettings
from ferrybus.config.sections.housekeeping import PREFIX
from ferrybus.config.sections.housekeeping_settings import AuditChoreSettings
from ferrybus.endpoints import ENDPOINTS
from ferrybus.foundation import clock
from ferrybus.foundation.errors import Position
from ferrybus.foundation.settings import local_path
from ferrybus.foundation.text import count
from ferrybus.foundation.yaml_file import Section
from ferrybus.monitor.attachment import Attachment
from ferrybus.monitor.message import Draft
from ferrybus.routines.tasks.base import TaskContext, TaskResult
from ferrybus.routines.tasks.files import Files
from ferrybus.routines.tasks.mail import queue_once
from ferrybus.service.housekeeping.reading import own_turn
from ferrybus.service.workers.task_runner import Performer
from ferrybus.transfer.mounts import require_mounted

_MAIL = """The attachment is a signed checkpoint of the audit trail, up to record {number}.

Keep it where those who run ferrybus cannot change it. To check the trail against it:

    ferrybus verify --checkpoint {name}
"""


async def run(performer: Performer, settings: AuditChoreSettings, context: TaskContext) -> TaskResult:
    config, log = performer.config, performer.storage.log
    async with own_turn(log, f"{PREFIX}audit") as lease:
        removed = await expire(log, clock.now() - timedelta(seconds=config.audit.keep), lease)
    message = f"removed {count(removed, 'record')}"
    if (places := config.audit.checkpoints) is None:
        return TaskResult("succeeded" if removed else "empty", message, {"records": removed})
    signed = await make_checkpoint(log, config.state, config.audit.keep)
    for violation in signed.violations:
        await context.log_async(violation, "error")
    if places.to:  # first, as it cannot fail for a server that is down
        subject = f"Audit checkpoint of {log.log_id}: record {signed.head.number}"
        text = _MAIL.format(number=signed.head.number, name=signed.name)
        attachment = Attachment(signed.name, "text/plain", signed.content)
        await queue_once(context, Draft(subject, text, attachments=[attachment]), places.to)
    if places.connection or places.path:
        await _write(performer, places, signed)
    await log.append([], marks=signed.marks)
    data = {"records": removed, "checkpoint": signed.head.number}
    if signed.violations:
        return TaskResult("failed", "the audit trail is damaged. See `ferrybus verify`.", data, reported=True)
    return TaskResult("succeeded", f"{message}, and signed record {signed.head.number}", data)


async def _write(performer: Performer, places: CheckpointSettings, signed: Signed) -> None:
    config, loop = performer.config, asyncio.get_running_loop()
    if places.connection:
        (connection, base), path = performer.connect(places.connection), f"{places.path or '.'}/{signed.name}"
    else:
        base, path = local_path(places.path or ".", config.files[0].parent), signed.name
        connection = _local_folders(config).connect()
    if connection.type == "file":  # under a bare mount point, it would not have left the machine
        folder = connection.endpoint.absolute(posixpath.dirname(posixpath.join(base, path)))
        await require_mounted(performer.storage.log, f"{PREFIX}audit", folder)

    def write() -> None:
        with Files(connection, base, loop) as files:
            files.write(path, signed.content)

    await asyncio.to_thread(write)


def _local_folders(config: Config) -> EndpointConfig:
    plugin = ENDPOINTS.load("file", folder := config.files[0].parent)
    return EndpointConfig(
        plugin, "file", "", plugin.settings_model().parse({}, folder), "", Section(Position("", 0))
    )
