"""The `validate` step. lxml is slow to import, so it is loaded only when XML is checked."""

import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import AfterValidator, model_validator

from ferrybus.foundation.errors import FerrybusError, SettingError
from ferrybus.foundation.settings import LocalPath, NamePattern, Settings
from ferrybus.processing_steps.base import File, Step, StepContext
from ferrybus.processing_steps.checksums import one_for_each_file, require_match

if TYPE_CHECKING:
    from ferrybus.processing_steps.validate_xml import Schema


class ValidateSettings(Settings):
    xml: bool = False
    """The file must be well-formed XML."""

    xsd: LocalPath | None = None
    """An XML Schema 1.0 on this machine, which the file must follow. It may include and import local files."""

    checksum: Annotated[NamePattern, AfterValidator(one_for_each_file)] | None = None
    """The checksum file beside each source file: `*.sha256` for a.sha256, or
    `%SourceFileName%%SourceFileExtension%.sha256` for a.csv.sha256. A file waits until it has come."""

    @model_validator(mode="after")
    def _something_to_check(self) -> Self:
        if not (self.xml or self.xsd or self.checksum):
            raise SettingError("type", "say what to check: 'xml: true', 'xsd: FILE' or 'checksum: PATTERN'.")
        return self


class Validate(Step):
    """Passes a file on only if it is well-formed XML, follows an XSD, or matches its checksum file."""

    settings: ValidateSettings
    in_tests = "run"
    is_brief = True

    def __init__(self, settings: Any) -> None:
        super().__init__(settings)
        self._schema: Schema | None = None
        self._lock = threading.Lock()

    @property
    def checksum_file(self) -> str | None:
        return self.settings.checksum

    def check(self) -> None:
        """Reads the schema afresh, so that an edit takes effect with the next run and never within one."""
        self._schema = self._load()

    def process(self, file: File, context: StepContext) -> Iterator[File]:
        if self.settings.checksum:
            if context.checksum is None:
                raise FerrybusError(
                    "'checksum' needs a file that came from a folder, and not a message or a batch."
                )
            context.details[require_match(file, context.checksum)] = context.checksum.digest
        with self._lock:
            schema = self._schema = self._schema or self._load()
        if schema:
            schema.require_valid(file, context)
            context.details["xsd"] = str(self.settings.xsd)
        elif self.settings.xml:
            from ferrybus.processing_steps.validate_xml import require_well_formed

            require_well_formed(file, context)
        yield file

    def _load(self) -> "Schema | None":
        if self.settings.xsd is None:
            return None
        from ferrybus.processing_steps.validate_xml import Schema

        return Schema(self.settings.xsd)
