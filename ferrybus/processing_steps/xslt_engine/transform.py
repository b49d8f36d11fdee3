"""Compiling an XSLT 1.0 sheet and running it on lxml."""

import threading
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import pairwise
from typing import Any

from lxml import etree

from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.text import printable
from ferrybus.foundation.xml import Element, safe_parser
from ferrybus.processing_steps.base import File, Output, StepError
from ferrybus.processing_steps.xslt_engine.corrections import (
    EXTENSIONS,
    FOLLOWING_URL,
    Corrected,
    corrected_result,
)
from ferrybus.processing_steps.xslt_engine.departures import Departure, check_result, preserved_blanks
from ferrybus.processing_steps.xslt_engine.detached import run_detached
from ferrybus.processing_steps.xslt_engine.exponents import OF_LIBXML, refuse_exponents
from ferrybus.processing_steps.xslt_engine.inputs import check_parameter, read_payload
from ferrybus.processing_steps.xslt_engine.output import METHODS, OutputFormat, declared_formats
from ferrybus.processing_steps.xslt_engine.sheet import XSL, LookupRefused, Sheet, path_of

# Every read comes to our resolver, which explains a refusal better than libxslt does.
_ACCESS = etree.XSLTAccessControl(write_file=False, create_dir=False, write_network=False)
_LXML_KEYWORDS = {"_input", "profile_run"}
# libxslt reports what it finds while compiling through one handler for the whole process.
COMPILING = threading.Lock()


class _Documents(etree.Resolver):
    def __init__(self, sheet: Sheet, corrected: Corrected) -> None:
        self._sheet, self._additions = sheet, corrected.additions
        self.modules = corrected.files
        """What is served in place of the sheet's own files."""
        self.served: list[bytes] = []

    def resolve(self, system_url: Any, public_id: Any, context: Any, /) -> Any:
        if system_url == FOLLOWING_URL:
            raise Departure("following:: from an attribute")
        if system_url in self._additions:
            content = self._additions[system_url]
        elif (path := path_of(system_url)) and path in self.modules:
            content = self.modules[path]
        else:
            self.served.append(content := self._sheet.lookup(system_url))
        return self.resolve_string(content, context, base_url=system_url)


class Transform:
    """For a sheet that has passed inspection. `run` may be called from many threads, and may raise Departure."""

    def __init__(self, sheet: Sheet) -> None:
        self._sheet = sheet
        self.required: list[str] = []
        self._corrected = Corrected(sheet)
        self._format = OutputFormat(declared_formats(sheet, METHODS)[""], METHODS)
        self.parameters = sorted(
            {each.get("name", "") for each in self._sheet.declarations("param")} - _LXML_KEYWORDS
        )
        self._of_thread = threading.local()
        self._compiled()

    def run(self, file: File, parameters: Mapping[str, str], check_stop: Callable[[], None]) -> list[Output]:
        check_stop()
        return run_detached(partial(self._run, file, parameters), (self._sheet.path, file.sha256), check_stop)

    def _run(self, file: File, parameters: Mapping[str, str]) -> list[Output]:
        payload = read_payload(file)
        arguments: dict[str, Any] = {
            name: etree.XSLT.strparam(check_parameter(name, text)) for name, text in parameters.items()
        }
        compiled, documents = self._compiled()
        blanks = self._sheet.strips_space and preserved_blanks(payload)
        try:
            result = compiled(payload.getroottree(), **arguments)
            if blanks and blanks != preserved_blanks(payload):
                raise Departure('xsl:strip-space within xml:space="preserve"')
            # The stubs lack the buffer protocol, which gives the result as xsl:output has it written.
            text = corrected_result(str(result, "utf-8"))  # type: ignore[call-overload]
            check_result(result, text)
            others = [*documents.served, *self._sheet.sources.values(), *map(str.encode, parameters.values())]
            refuse_exponents(OF_LIBXML, [text], partial(_with_payload, payload, others))
        except LookupRefused as error:
            raise StepError(f"{self._sheet.path}: {error}") from None
        except etree.XSLTApplyError as error:
            raise StepError(self._explain(compiled.error_log, str(error))) from None
        except UnicodeDecodeError:
            raise StepError(
                f"{self._sheet.path} made bytes that are not text. Check its str: calls."
            ) from None
        finally:
            documents.served.clear()
        del payload, result  # encoding copies the result, so make room first
        return [Output(file.name, self._format.encode(text), self._format.codec)]

    def _compiled(self) -> tuple[etree.XSLT, _Documents]:
        """One for each thread: a compiled sheet has one error log, which would mix the messages of files."""
        if not hasattr(self._of_thread, "compiled"):
            self._of_thread.compiled = self._compile()
        compiled: tuple[etree.XSLT, _Documents] = self._of_thread.compiled
        return compiled

    def _compile(self) -> tuple[etree.XSLT, _Documents]:
        path, documents = self._sheet.path, _Documents(self._sheet, self._corrected)
        root = etree.fromstring(documents.modules[path], safe_parser(documents), base_url=path.as_uri())
        if self._format.encoding != "UTF-8":
            etree.SubElement(root, f"{XSL}output", encoding="UTF-8")
        with COMPILING:
            try:
                compiled = etree.XSLT(root, extensions=EXTENSIONS, access_control=_ACCESS)
            except etree.XSLTParseError as error:
                raise SettingError("stylesheet", self._explain(error.error_log, str(error))) from None
        # libxslt only warns of some faults, such as a misspelt sort order, and then runs on a guess.
        if any(entry.message.startswith("compilation error") for entry in compiled.error_log):
            raise SettingError("stylesheet", self._explain(compiled.error_log, "it cannot be compiled."))
        documents.modules = {}  # document() reads them as they were written
        return compiled, documents

    def _explain(self, log: Iterable[Any], last_message: str) -> str:
        """libxslt logs a fault as a line that gives the place, then one that gives the cause."""
        for entry, following in pairwise(log):
            if entry.message.startswith(("runtime error", "compilation error")):
                path = path_of(entry.filename) or self._sheet.path
                line = f", line {self._corrected.line(path, entry.line)}" if entry.line else ""
                cause = following.message.partition("\n")[0]
                return f"{path}{line}: {printable(cause[:500])}"
        return f"{self._sheet.path} stopped: {printable(' '.join(last_message.split())[:1000])}"


def _with_payload(payload: Element, others: list[bytes]) -> list[bytes]:
    return [etree.tostring(payload), *others]
