"""The `xslt` step. lxml is slow to import, so it is loaded only when a sheet is checked or run."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, Field

from ferrybus.foundation.errors import SettingError, suggest
from ferrybus.foundation.macros import check_macros, expand
from ferrybus.foundation.settings import LocalPath, Settings, Size
from ferrybus.foundation.text import byte_size
from ferrybus.processing_steps.base import File, Output, Step, StepContext, StepError

if TYPE_CHECKING:
    from ferrybus.processing_steps.xslt_engine.transform import Transform


class XsltSettings(Settings):
    stylesheet: LocalPath
    """An XSLT 1.0 stylesheet on this machine."""

    parameters: dict[str, Annotated[str, AfterValidator(check_macros)]] = Field(default_factory=dict)
    """Texts for the sheet's top-level `xsl:param` elements, by name. They may hold macros."""

    max_size: Annotated[Size, Field(gt=0)] = Field(default="64MiB", validate_default=True)
    """A larger file fails without being read, and smaller ones run at once only up to this sum.
    A transformation can need 25 times its file's size in memory."""


class Xslt(Step):
    """Transforms XML with an XSLT 1.0 stylesheet."""

    settings: XsltSettings

    def __init__(self, settings: Any) -> None:
        super().__init__(settings)
        self._transform: Transform | None = None
        self._lock = threading.Lock()
        self._room = threading.Condition()
        self._bytes_in_work = 0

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
        with self._room_for(file.size):
            content, codec = transform.run(file, parameters)
        context.details["stylesheet"] = str(self.settings.stylesheet)
        yield Output(file.name, content, codec)

    @contextmanager
    def _room_for(self, size: int) -> Iterator[None]:
        """Keeps memory tied to `max_size`, however many files are in flight."""
        with self._room:
            self._room.wait_for(lambda: self._bytes_in_work + size <= self.settings.max_size)
            self._bytes_in_work += size
        try:
            yield
        finally:
            with self._room:
                self._bytes_in_work -= size
                self._room.notify_all()

    def _load(self) -> "Transform":
        from ferrybus.processing_steps.xslt_engine.transform import Transform

        transform = Transform(self.settings.stylesheet)
        for name in self.settings.parameters:
            if name not in transform.parameters:
                raise SettingError(
                    "parameters",
                    f"{self.settings.stylesheet} has no top-level xsl:param '{name}' that can be set. "
                    f"{suggest(name, transform.parameters)}",
                )
        return transform
