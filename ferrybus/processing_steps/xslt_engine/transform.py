"""Compiling a sheet and running it."""

import re
import threading
from collections.abc import Iterable, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

from lxml import etree

from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.text import printable
from ferrybus.foundation.xml import Element, XmlError, parse_xml, safe_parser
from ferrybus.processing_steps.base import File, StepError
from ferrybus.processing_steps.xslt_engine.inspection import inspect_sheet
from ferrybus.processing_steps.xslt_engine.output import OutputFormat
from ferrybus.processing_steps.xslt_engine.sheet import XSL, LookupRefused, Sheet, path_of

# Not a file's URL, so that a reference relative to the payload leads nowhere.
_PAYLOAD_URL = "payload:/"
# Every read comes to our resolver, which explains a refusal better than libxslt does.
_ACCESS = etree.XSLTAccessControl(write_file=False, create_dir=False, write_network=False)
_LXML_KEYWORDS = {"_input", "profile_run"}
# libxslt reports what it finds while compiling through one handler for the whole process.
_COMPILING = threading.Lock()
# libxml2 writes numbers from about 10^9 up, and below 10^-5, with an exponent, which XPath 1.0 forbids.
_EXPONENT = re.compile(r"e(?<=\de)(?:\+\d\d|-(?:0[6-9]|1\d)(?![\w-]))")


class _Documents(etree.Resolver):
    def __init__(self, sheet: Sheet) -> None:
        self._sheet = sheet
        self.served: list[bytes] = []

    def resolve(self, system_url: Any, public_id: Any, context: Any, /) -> Any:
        self.served.append(content := self._sheet.lookup(system_url))
        return self.resolve_string(content, context, base_url=system_url)


class Transform:
    """Raises SettingError for a sheet that cannot run rightly. `run` may be called from many threads."""

    def __init__(self, path: Path) -> None:
        self._sheet = Sheet(path)
        with _COMPILING:
            inspect_sheet(self._sheet)
        self._format = OutputFormat(self._sheet)
        self.parameters = sorted(
            {each.get("name", "") for each in self._sheet.declarations("param")} - _LXML_KEYWORDS
        )
        self._of_thread = threading.local()
        self._compiled()

    def run(self, file: File, parameters: Mapping[str, str]) -> tuple[bytes, str]:
        """The result, and its codec."""
        try:
            payload = parse_xml(file.read(), url=_PAYLOAD_URL, encoding=file.encoding)
        except XmlError as error:
            raise StepError(f"the file cannot be read as XML: {error}") from None
        arguments: dict[str, Any] = {name: _as_string(name, text) for name, text in parameters.items()}
        compiled, documents = self._compiled()
        try:
            # The stubs lack the buffer protocol, which gives the result as xsl:output has it written.
            text = str(compiled(payload.getroottree(), **arguments), "utf-8")  # type: ignore[call-overload]
            _refuse_exponents(text, payload, [*documents.served, *self._sheet.sources.values()], parameters)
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
        return self._format.encode(text), self._format.codec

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


def _as_string(name: str, text: str) -> object:
    try:
        return etree.XSLT.strparam(text)
    except ValueError:
        raise StepError(
            f"the parameter '{name}' would be '{printable(text)}', which XML cannot hold. "
            "Rename the file, or change the parameter."
        ) from None


def _refuse_exponents(
    result: str, payload: Element, documents: list[bytes], parameters: Mapping[str, str]
) -> None:
    """Fail if the result holds a number with an exponent that none of the inputs held."""
    suspects = {result[found.start() - 1 : found.end()] for found in _EXPONENT.finditer(result)}
    if not suspects:
        return
    inputs = [etree.tostring(payload), *documents, *(text.encode() for text in parameters.values())]
    known = b" ".join(inputs).replace(b"\0", b"").lower()  # without NULs, UTF-16 digits read as ASCII
    if made := [(result.find(each), each) for each in suspects if each.encode() not in known]:
        index, number = min(made)
        line = result.count("\n", 0, index) + 1
        raise StepError(
            f"line {line} of the result has a computed number written with an exponent (...{number}). "
            "Write it with format-number(), such as format-number(sum(...), '0.00')."
        )
