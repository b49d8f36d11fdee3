"""Running a sheet on Saxon."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from lxml import etree

from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.names import why_unsafe
from ferrybus.foundation.text import printable
from ferrybus.foundation.xml import Element, parse_xml
from ferrybus.processing_steps.base import File, Output, StepError
from ferrybus.processing_steps.encoding.charsets import find_charset
from ferrybus.processing_steps.xslt_engine.exponents import OF_SAXON, refuse_exponents
from ferrybus.processing_steps.xslt_engine.inputs import PAYLOAD_URL, check_parameter, read_payload
from ferrybus.processing_steps.xslt_engine.output import LATER_METHODS, OutputFormat, declared_formats
from ferrybus.processing_steps.xslt_engine.saxon.adapting import Adapted
from ferrybus.processing_steps.xslt_engine.saxon.processes import Process, borrowed, within
from ferrybus.processing_steps.xslt_engine.sheet import YES, LookupRefused, Sheet, expanded, path_of, refusal

_LOOKUP_ROUNDS = 20  # each finds all files whose names do not come from a file that is still missing
_LARGE = 8 * 2**20  # after such a file a process holds too much memory to be kept
_COMPILE_SECONDS = 120
_FAULT = re.compile(
    r"^\s*(?:\w+ )?[Ee]rror\b(?P<place>.*?\.xsl):? *\n\s+(?P<cause>.*?)(?=\n\S|\n\s+(?:In|at|invoked) |\Z)",
    re.S | re.M,
)
_PLACE = re.compile(r"line\s+(\d+)(?:\s+column\s+\d+)?\)?\s+of\s+\S*module-(\d+)\.xsl")
_ID = re.compile(r"^<!ATTLIST [\w:.-]+ [\w:.-]+ ID(?= )", re.M)
_NOTHING = re.compile(r"\s*(<\?xml[^>]*>)?\s*")
_sound: set[str] = set()  # many transfers may share a sheet, and `check` need compile it only once


class SaxonTransform:
    """Raises SettingError for a sheet that cannot run rightly. `run` may be called from many threads."""

    def __init__(self, sheet: Sheet, *, timeout: float, memory: int) -> None:
        self._sheet, self._timeout, self._memory = sheet, timeout, memory
        self._adapted = Adapted(sheet)
        self._formats = declared_formats(sheet, LATER_METHODS)
        self._declared = {
            each.get("name", ""): each
            for each in sheet.declarations("param")
            if each.get("static", "").strip() not in YES
        }
        self.parameters = sorted(self._declared)
        self.required = [name for name, each in self._declared.items() if _is_required(each)]
        for writer in self._adapted.writers:
            try:
                self._format_of(writer, {name: text for name, text in writer.items() if "{" not in text})
                if "{" not in (href := writer.get("href", "")):
                    _name_of(href, "any")
            except StepError as error:
                raise refusal(writer, str(error)) from None
        if self._adapted.digest not in _sound:
            with borrowed("", memory) as process:
                process.is_worth_keeping = False  # whoever checks may never run it, or may fork
                self._compile(process, within(_COMPILE_SECONDS, lambda: None))
            _sound.add(self._adapted.digest)

    def run(self, file: File, parameters: Mapping[str, str], check_stop: Callable[[], None]) -> list[Output]:
        for name, text in parameters.items():
            check_parameter(name, text)
        payload, lookups = _as_text(read_payload(file)), dict[str, dict[str, str]]()
        named = {expanded(self._declared[name], name): text for name, text in parameters.items()}
        keep_waiting = within(self._timeout, check_stop)
        with borrowed(f"{self._adapted.digest} {self._memory}", self._memory) as process:
            process.is_worth_keeping = file.size < _LARGE
            if not process.has_sheet:
                self._compile(process, keep_waiting)
            self._check_types(process, parameters, keep_waiting)
            for _ in range(_LOOKUP_ROUNDS):
                given = json.dumps(lookups)
                answer = process.ask(
                    "run",
                    payload,
                    PAYLOAD_URL,
                    named,
                    given,
                    self._sheet.strips_space,
                    keep_waiting=keep_waiting,
                )
                if "wanted" not in answer:
                    break
                lookups |= {key: self._look_up(key) for key in answer["wanted"]}
            else:
                answer = {
                    "error": f"its lookups lead to each other over {_LOOKUP_ROUNDS} deep.",
                    "report": "",
                }
        if "error" in answer:
            raise StepError(self._explain(answer))
        results = list(self._results(file.name, answer))
        inputs = [payload, *parameters.values(), *(each.get("text", "") for each in lookups.values())]
        refuse_exponents(
            OF_SAXON,
            [text for _, _, text in results],
            lambda: [*map(str.encode, inputs), *self._sheet.sources.values()],
        )
        return [Output(name, form.encode(text), form.codec) for name, form, text in results]

    def _compile(self, process: Process, keep_waiting: Callable[[], None]) -> None:
        answer = process.ask("compile", self._adapted.modules, keep_waiting=keep_waiting)
        if "error" in answer:
            raise SettingError("stylesheet", self._explain(answer))
        process.has_sheet = True

    def _check_types(
        self, process: Process, parameters: Mapping[str, str], keep_waiting: Callable[[], None]
    ) -> None:
        typed = {
            name: (text, kind)
            for name, text in parameters.items()
            if (kind := _type_of(self._declared[name]))
        }
        if typed and (name := process.ask("find_misfit", typed, keep_waiting=keep_waiting).get("misfit")):
            raise StepError(
                f"the parameter '{name}' is '{printable(parameters[name][:200])}', which is no "
                f"{self._declared[name].get('as')}. Write it as XML Schema does: 1.5, true, 2027-01-31."
            )

    def _look_up(self, key: str) -> dict[str, str]:
        kind, _, url = key.rpartition(" ")
        try:
            if kind == "xml":
                return {"text": _as_text(parse_xml(self._sheet.lookup(url)))}
            if path_of(url) not in self._adapted.texts:
                raise LookupRefused(f"the sheet does not name {printable(url)}, so it may not read it.")
            content = self._sheet.lookup_file(url, "unparsed-text")
            charset = find_charset(kind.removeprefix("text:"))
            return {"text": content.decode(charset.codec).removeprefix("\ufeff")}
        except LookupRefused as error:
            return {"error": str(error)}
        except ValueError as error:
            return {"error": f"cannot read {path_of(url)} as text: {error}. Give its encoding in the call."}

    def _results(self, name: str, answer: dict[str, Any]) -> Iterator[tuple[str, OutputFormat, str]]:
        text, principal = answer["text"] or "", OutputFormat(self._formats[""], LATER_METHODS)
        is_empty = _NOTHING.fullmatch(text) or (principal.method, text.strip()) == ("json", "null")
        taken = set()
        if not (answer["documents"] and is_empty):
            taken.add(name.casefold())
            yield name, principal, text
        for asked, text in sorted(answer["documents"], key=lambda each: each[0].get("href", "")):
            own = _name_of(asked.get("href", ""), name)
            if own.casefold() in taken:
                raise StepError(f"two results would be named '{printable(own)}'. Make each href differ.")
            taken.add(own.casefold())
            yield own, self._format_of(self._adapted.writers[int(asked["number"])], asked), text

    def _format_of(self, writer: Element, asked: Mapping[str, str]) -> OutputFormat:
        try:
            declared = self._formats.get(expanded(writer, asked.get("format", "")), {})
            form = OutputFormat({**declared, **asked}, LATER_METHODS)
        except ValueError as error:
            raise StepError(f"xsl:result-document: {error}") from None
        if form.method in ("json", "adaptive"):  # Saxon captures a result document only as a tree
            raise StepError(
                f'xsl:result-document cannot have method="{form.method}". '
                f"Use method=\"text\" and serialize(..., map {{'method': '{form.method}'}})."
            )
        return form

    def _explain(self, answer: dict[str, Any]) -> str:
        """A fault in compiling has its place in the error, and one in running has it in the report."""
        fault = _FAULT.search(answer["error"]) or _FAULT.search(answer["report"])
        cause = " ".join((fault["cause"] if fault else answer["error"]).split())
        if cause.startswith("XTDE1490"):
            cause = "two result documents would have the same name. Make each href differ."
        if "terminated by xsl:message" in cause + answer["error"]:
            return f"{self._sheet.path} stopped: {printable(' '.join(answer['message'].split())[:1000])}"
        found = _PLACE.search(fault["place"]) if fault else None
        place = self._adapted.place(int(found[2]), int(found[1])) if found else self._sheet.path
        if re.search("Saxon-[EP]E|in Saxon-HE|schema-aware", cause):
            cause += ". Only Saxon's free edition is used: do without this feature."
        return f"{place}: {printable(cause[:500])}"


def _type_of(parameter: Element) -> str | None:
    """`{namespace}local`, if it is a type that text can be cast to."""
    written = parameter.get("as", "").strip().rstrip("?*+")
    if re.fullmatch(r"\w+:(?!anyAtomicType)\w+", written):
        return expanded(parameter, written)
    return None


def _is_required(parameter: Element) -> bool:
    has_default = "select" in parameter.attrib or len(parameter) or (parameter.text or "").strip()
    needs_value = not parameter.get("as", "?").strip().endswith(("?", "*"))
    return parameter.get("required", "").strip() in YES or (needs_value and not has_default)


def _as_text(root: Element) -> str:
    """Of its DTD only the IDs are kept, for id(), so that Saxon's parser has nothing to fetch or expand."""
    tree, doctype = root.getroottree(), ""
    if tree.docinfo.doctype and (ids := _ID.findall(etree.tostring(tree, encoding="unicode"))):
        doctype = f"<!DOCTYPE any [{''.join(f'{each} #IMPLIED>' for each in ids)}]>"
    nodes = [*reversed(list(root.itersiblings(preceding=True))), root, *root.itersiblings()]
    return doctype + "".join(etree.tostring(each, encoding="unicode") for each in nodes)


def _name_of(href: str, principal: str) -> str:
    name = unquote(href.strip()).removeprefix("./")
    if name and (why_unsafe(name) or re.search(r"^\.|[\\:\x00-\x1f]", name)):
        raise StepError(
            f"xsl:result-document asks for '{printable(name[:200])}'. "
            "Its href must be a plain file name: not hidden, and without a folder or a colon."
        )
    return name or principal
