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
from ferrybus.processing_steps.xslt_engine.detached import run_detached
from ferrybus.processing_steps.xslt_engine.exponents import OF_LIBXML, refuse_exponents
from ferrybus.processing_steps.xslt_engine.inputs import check_parameter, read_payload
from ferrybus.processing_steps.xslt_engine.inspection import inspect_sheet
from ferrybus.processing_steps.xslt_engine.output import METHODS, OutputFormat, declared_formats
from ferrybus.processing_steps.xslt_engine.sheet import XSL, LookupRefused, Sheet, path_of

# Every read comes to our resolver, which explains a refusal better than libxslt does.
_ACCESS = etree.XSLTAccessControl(write_file=False, create_dir=False, write_network=False)
_LXML_KEYWORDS = {"_input", "profile_run"}
# libxslt reports what it finds while compiling through one handler for the whole process.
_COMPILING = threading.Lock()


class _Documents(etree.Resolver):
    def __init__(self, sheet: Sheet) -> None:
        self._sheet = sheet
        self.served: list[bytes] = []

    def resolve(self, system_url: Any, public_id: Any, context: Any, /) -> Any:
        self.served.append(content := self._sheet.lookup(system_url))
        return self.resolve_string(content, context, base_url=system_url)


class Transform:
    """Raises SettingError for a sheet that cannot run rightly. `run` may be called from many threads."""

    def __init__(self, sheet: Sheet) -> None:
        self._sheet = sheet
        self.required: list[str] = []
        with _COMPILING:
            inspect_sheet(self._sheet)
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
        try:
            # The stubs lack the buffer protocol, which gives the result as xsl:output has it written.
            text = str(compiled(payload.getroottree(), **arguments), "utf-8")  # type: ignore[call-overload]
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
        del payload  # encoding copies the result, so make room first
        return [Output(file.name, self._format.encode(text), self._format.codec)]

    def _compiled(self) -> tuple[etree.XSLT, _Documents]:
        """One for each thread: a compiled sheet has one error log, which would mix the messages of files."""
        if not hasattr(self._of_thread, "compiled"):
            self._of_thread.compiled = self._compile()
        compiled: tuple[etree.XSLT, _Documents] = self._of_thread.compiled
        return compiled

    def _compile(self) -> tuple[etree.XSLT, _Documents]:
        path, documents = self._sheet.path, _Documents(self._sheet)
        root = etree.fromstring(self._sheet.sources[path], safe_parser(documents), base_url=path.as_uri())
        if self._format.encoding != "UTF-8":
            etree.SubElement(root, f"{XSL}output", encoding="UTF-8")
        with _COMPILING:
            try:
                compiled = etree.XSLT(root, access_control=_ACCESS)
            except etree.XSLTParseError as error:
                raise SettingError("stylesheet", self._explain(error.error_log, str(error))) from None
        # libxslt only warns of some faults, such as a misspelt sort order, and then runs on a guess.
        if any(entry.message.startswith("compilation error") for entry in compiled.error_log):
            raise SettingError("stylesheet", self._explain(compiled.error_log, "it cannot be compiled."))
        return compiled, documents

    def _explain(self, log: Iterable[Any], last_message: str) -> str:
        """libxslt logs a fault as a line that gives the place, then one that gives the cause."""
        for entry, following in pairwise(log):
            if entry.message.startswith(("runtime error", "compilation error")):
                line = f", line {entry.line}" if entry.line else ""
                cause = following.message.partition("\n")[0]
                return f"{path_of(entry.filename) or self._sheet.path}{line}: {printable(cause[:500])}"
        return f"{self._sheet.path} stopped: {printable(' '.join(last_message.split())[:1000])}"


def _with_payload(payload: Element, others: list[bytes]) -> list[bytes]:
    return [etree.tostring(payload), *others]
