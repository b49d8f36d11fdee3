"""The `xslt` step. lxml is slow to import, so it is loaded only when a sheet is checked or run."""

import io
import threading
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from ferrybus.foundation import memory
from ferrybus.foundation.config_bytes import as_they_were, open_config_file
from ferrybus.foundation.errors import SettingError, suggest
from ferrybus.foundation.macros import expand
from ferrybus.foundation.program_settings import Parameter
from ferrybus.foundation.settings import Duration, LocalPath, Settings, Size
from ferrybus.foundation.text import byte_size
from ferrybus.processing_steps.base import File, Output, Step, StepContext, StepError
from ferrybus.processing_steps.xml_memory import tree_size

if TYPE_CHECKING:
    from ferrybus.processing_steps.xslt_engine.engines import Engine

_SAXON_PROCESS = 80 * 2**20


class XsltSettings(Settings):
    stylesheet: LocalPath
    """A stylesheet on this machine. XSLT 2.0 and 3.0, and a few things of 1.0, need the extra `saxon`."""

    parameters: dict[str, Parameter] = {}  # noqa: RUF012
    """Texts for the sheet's top-level `xsl:param` elements, by name. They may hold macros and `{CP:xpath}`."""

    max_size: Annotated[Size, Field(gt=0)] = Field(default="64MiB", validate_default=True)
    """A larger file fails without being read. A transformation often needs 50 times its file's size in memory."""

    timeout: Annotated[Duration, Field(gt=0)] = Field(default="10m", validate_default=True)
    """A file fails if a sheet that runs on Saxon works longer on it."""


class Xslt(Step):
    """Transforms XML with an XSLT 1.0, 2.0 or 3.0 stylesheet."""

    settings: XsltSettings
    in_tests = "run"
    is_brief = True

    def __init__(self, settings: Any) -> None:
        super().__init__(settings)
        self._transform: Engine | None = None
        self._lock = threading.Lock()
        self._sheet_files: dict[str, bytes] = {}

    def check(self) -> None:
        """Reads the sheet afresh, so that an edit takes effect with the next run and never within one."""
        self._transform = self._load()

    def process(self, file: File, context: StepContext) -> Iterator[Output]:
        if file.size > self.settings.max_size:
            raise StepError(
                f"the file has {file.size:,} bytes, and the limit is {byte_size(self.settings.max_size)}. "
                "Raise the step's 'max_size' if there is memory for it."
            )
        with self._lock:
            transform = self._transform = self._transform or self._load()
        parameters = {name: expand(text, context.macros) for name, text in self.settings.parameters.items()}
        # The file's tree, the result's, and copies of their text.
        needed = 2 * tree_size(file) + 4 * file.size
        with context.memory(needed + _SAXON_PROCESS * transform.is_on_saxon):
            if needed > memory.limit() // 2:
                outputs = self._run_in_child(file, parameters, context)
            else:
                outputs = transform.run(file, parameters, context.check_stop)
        context.details["stylesheet"] = str(self.settings.stylesheet)
        yield from outputs

    def _run_in_child(self, file: File, parameters: dict[str, str], context: StepContext) -> list[Output]:
        from ferrybus.processing_steps.child_process import run_in_child

        whole = replace(file, opener=partial(io.BytesIO, file.read()))
        return run_in_child(
            partial(_run_afresh, self.settings, self._sheet_files, whole, parameters), context
        )

    def _load(self) -> "Engine":
        from ferrybus.processing_steps.xslt_engine.engines import Engine
        from ferrybus.processing_steps.xslt_engine.sheet import Sheet

        sheet = Sheet(self.settings.stylesheet)
        for path in sheet.roots:
            with open_config_file(path) as content:
                self._sheet_files[str(path)] = content.read()
        transform = Engine(sheet, timeout=self.settings.timeout, memory=2**30 + 40 * self.settings.max_size)
        for name in self.settings.parameters:
            if name not in transform.parameters:
                raise SettingError(
                    "parameters",
                    f"{self.settings.stylesheet} has no top-level xsl:param '{name}' that can be set. "
                    f"{suggest(name, transform.parameters)}",
                )
        for name in transform.required:
            if name not in self.settings.parameters:
                raise SettingError(
                    "parameters", f"{self.settings.stylesheet} needs a value for '{name}'. Add it."
                )
        return transform


def _run_afresh(
    settings: XsltSettings, sheet_files: dict[str, bytes], file: File, parameters: dict[str, str]
) -> list[Output]:
    with as_they_were(sheet_files):
        transform = Xslt(settings)._load()
    return transform.run(file, parameters, lambda: None)
