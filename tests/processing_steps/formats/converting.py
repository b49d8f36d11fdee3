"""Running `convert` and `split` on bytes."""

import json
from pathlib import Path

import pytest

from ferrybus.processing_steps import BadContent, File, StepError
from tests.processing_steps.running import context_for, make_step, run_step


def as_file(content, name="a"):
    return File.of(name, content.encode() if isinstance(content, str) else content)


def convert(content, source, to, read=None, write=None):
    step = make_step("convert", Path(), {"from": source, "to": to, "read": read or {}, "write": write or {}})
    return run_step(step, as_file(content)).read()


def rows(content, source="csv", **read):
    return json.loads(convert(content, source, "json", read))


def split(content, format_name, records, name="a.csv", **settings):
    step = make_step("split", Path(), {"format": format_name, "records": records, **settings})
    return {part.name: b"".join(part.content) for part in step.process(as_file(content, name), context_for())}


def bad(message):
    """The file is at fault, so it may go to `reject_to`."""
    return pytest.raises(BadContent, match=message)


def needs_setting(message):
    """The file may be sound, so it must stay where it is."""
    return pytest.raises(StepError, match=message, check=lambda error: not isinstance(error, BadContent))
