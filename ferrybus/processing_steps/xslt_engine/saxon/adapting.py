"""Making the copy of a sheet that Saxon gets, and refusing what Saxon would let through until a file meets it."""

import hashlib
from pathlib import Path
from urllib.parse import quote, urljoin

from lxml import etree

from ferrybus.foundation.xml import Element
from ferrybus.processing_steps.xslt_engine.collation import is_collated, written_collation
from ferrybus.processing_steps.xslt_engine.copies import SheetCopy, append_element
from ferrybus.processing_steps.xslt_engine.inspection import is_guarded, shown
from ferrybus.processing_steps.xslt_engine.saxon import frame
from ferrybus.processing_steps.xslt_engine.saxon.expressions import Call, calls_in
from ferrybus.processing_steps.xslt_engine.saxon.program import FOLDER, OWN
from ferrybus.processing_steps.xslt_engine.sheet import (
    MICROSOFT,
    NODE_SET,
    ROOTS,
    XSL,
    XSL_NAMESPACE,
    YES,
    LookupRefused,
    Sheet,
    as_url,
    expanded,
    is_data,
    name_of,
    path_of,
    refusal,
)
from ferrybus.processing_steps.xslt_engine.version_1 import add_guards, built_in_rules
from ferrybus.processing_steps.xslt_engine.xpath import with_expressions_changed, with_long_numbers_as_doubles

_FUNCTIONS = "{http://www.w3.org/2005/xpath-functions}"
_EXPRESSIONS = frozenset(
    "select test match use count from value group-by group-adjacent group-starting-with group-ending-with "  # noqa: SIM905
    "initial-value key for-each-item use-when".split()
)
_USE_DOC = "Read each file with doc()."
_USE_PARAMETER = "Pass the value under the step's 'parameters'."
_NOT_ALLOWED = {
    "collection": _USE_DOC,
    "uri-collection": _USE_DOC,
    "environment-variable": _USE_PARAMETER,
    "available-environment-variables": _USE_PARAMETER,
    "unparsed-entity-uri": "Have the sender write the URI in an attribute.",
    "transform": "Add another xslt step.",
    "load-xquery-module": "Write it in XSLT.",
    "function-lookup": "Name the function, as in name#1.",
    "xsl:evaluate": "Write the expression in the sheet.",
    "xsl:source-document": _USE_DOC,
    "xsl:use-package": "Use xsl:import.",
    "for-each-source": "Use for-each-item with doc().",
    "parameter-document": "Write the settings as attributes.",
}


class Adapted:
    """Raises SettingError for the first thing that a sheet may not do."""

    def __init__(self, sheet: Sheet) -> None:
        self._sheet = sheet
        self._paths = list(sheet.roots)
        self._own_functions = {
            expanded(each, each.get("name", "")) for each in sheet.declarations("function")
        }
        self._is_version_1 = sheet.later_root() is None
        self._bases: list[str] = []
        self._lines: list[dict[int, int]] = []
        self._unescaped: Element | None = None
        self.writers: list[Element] = []
        """Each xsl:result-document as it was written, by its number."""
        self.texts: set[Path] = set()
        """The files that may be read as text."""
        self.modules = {f"module-{number}.xsl": self._module(path) for number, path in enumerate(self._paths)}
        if self.writers and self._unescaped is not None:
            raise refusal(
                self._unescaped,
                "disable-output-escaping would be lost in a sheet with xsl:result-document. Use xsl:character-map.",
            )
        _check_start(sheet)
        main = sheet.roots[sheet.path]
        mode = main.get("default-mode", "#unnamed").strip()
        formats = {""} | {expanded(each, each.get("name", "")) for each in sheet.declarations("output")}
        imports = ["module-0.xsl"]
        if self._is_version_1 and (rules := built_in_rules(sheet)):
            imports.insert(0, "built-in.xsl")
            self.modules[imports[0]] = rules
        self.modules["frame.xsl"] = frame.build_frame(
            imports,
            self._bases,
            sorted(map(_as_written, formats)),
            self.writers,
            [_as_written(name) for name in NODE_SET if name not in self._own_functions],
            None if mode == "#unnamed" else _as_written(expanded(main, mode)),
        )
        self.digest = hashlib.sha256(b"\0".join(self.modules.values())).hexdigest()

    def place(self, module: int, line: int) -> str:
        """Where a line of the copy stands in the user's files."""
        return f"{self._paths[module]}, line {self._lines[module].get(line, line)}"

    def _module(self, path: Path) -> bytes:
        original = self._sheet.roots[path]
        copy = SheetCopy(original)
        for written, element in copy.pairs:
            if not is_data(written):
                if self._is_version_1:
                    element.attrib.update(
                        dict(with_expressions_changed(written, with_long_numbers_as_doubles))
                    )
                self._adapt(written, element)
        if self._is_version_1:
            add_guards(self._sheet, copy)
        if copy.root.tag in ROOTS:
            copy.root.base = original.base
        content = copy.serialized()
        self._lines.append(copy.lines)
        return content

    def _adapt(self, written: Element, element: Element) -> None:
        _check_element(written)
        is_instruction = str(written.tag).startswith(XSL)
        for name, text in element.items():
            is_expression = is_instruction and name in _EXPRESSIONS
            element.set(name, self._redirected(written, text, is_template=not is_expression))
        if (_inherited(written, "expand-text") or "") in YES:
            element.text = element.text and self._redirected(written, element.text, is_template=True)
            for child in element:
                child.tail = child.tail and self._redirected(written, child.tail, is_template=True)
        if is_instruction and written.get("disable-output-escaping", "").strip() in YES:
            self._unescaped = written
        if written.tag in (f"{XSL}import", f"{XSL}include"):
            target = path_of(urljoin(written.base or "", written.get("href", "")))
            assert target
            element.set("href", f"{FOLDER}/module-{self._paths.index(target)}.xsl")
        elif is_collated(written):
            _give_collation(written, element)
        elif written.tag == f"{XSL}result-document":
            _carry_attributes_in_href(element, len(self.writers))
            self.writers.append(written)

    def _redirected(self, element: Element, text: str, *, is_template: bool) -> str:
        """`text` with the frame's functions in place of those that read files."""
        for call in reversed(calls_in(text, is_template=is_template)):
            name = expanded(element, call.name).removeprefix(_FUNCTIONS)
            self._check_call(element, call, name)
            if name in frame.DOCUMENT_READERS + frame.TEXT_READERS:
                self._check_lookup(element, call, name)
                if (base := element.base or "") not in self._bases:
                    self._bases.append(base)
                reader = frame.reader_name(name, self._bases.index(base))
                text = text[: call.start] + reader + text[call.start + len(call.name) :]
        return text

    def _check_call(self, element: Element, call: Call, name: str) -> None:
        if name in _NOT_ALLOWED:
            raise refusal(element, f"a sheet may not use {call.name}(). {_NOT_ALLOWED[name]}")
        if name == "system-property" and ":" not in (call.literal or ""):
            raise refusal(
                element, f"system-property() may read only names such as 'xsl:version'. {_USE_PARAMETER}"
            )
        if not name.startswith("{") or name.startswith("{http://www.w3.org/") or name in self._own_functions:
            return
        if name in NODE_SET or _is_conditional(element, call.name):
            return
        if name.startswith(f"{{{MICROSOFT}}}"):
            raise refusal(
                element, f"{call.name}() is an extension of Microsoft's. Write it as an xsl:function."
            )
        raise refusal(
            element, f"{call.name}() is no xsl:function of the sheet, and extensions are not available."
        )

    def _check_lookup(self, element: Element, call: Call, name: str) -> None:
        is_text = name in frame.TEXT_READERS
        if call.literal is None and is_text:
            raise refusal(
                element,
                f"{name}() needs the file's name as a plain string, or a payload could choose a key file. "
                "Write one call for each file.",
            )
        if call.literal is None or (name == "document" and call.has_more_arguments):
            return
        if "\\" in call.literal:
            raise refusal(element, f"{name}() takes a URL. Write '{as_url(call.literal)}'.")
        url = urljoin(element.base or "", as_url(call.literal))
        if is_text and (path := path_of(url)):
            self.texts.add(path)
        if not (name.endswith("-available") or _is_optional(element)):
            try:
                self._sheet.lookup_file(url, name) if is_text else self._sheet.lookup(url)
            except LookupRefused as error:
                raise refusal(element, str(error)) from None


def _check_start(sheet: Sheet) -> None:
    """The file is what templates are applied to. With none to match it, the result would be just its text."""
    templates = list(sheet.declarations("template"))
    for each in () if any("match" in each.attrib for each in templates) else templates:
        if expanded(each, each.get("name", "")) == f"{XSL}initial-template":
            raise refusal(each, 'xsl:initial-template is never called. Add match="/" to it.')


def _check_element(element: Element) -> None:
    namespace, local = name_of(element)
    if namespace == XSL_NAMESPACE:
        for word in (f"xsl:{local}", *element.keys()):
            if word in _NOT_ALLOWED:
                raise refusal(element, f"a sheet may not use {word}. {_NOT_ALLOWED[word]}")
            if word.startswith("_") or (word, local) == ("use-when", "output"):
                raise refusal(element, f"{shown(element)} cannot be checked with '{word}'. Write it out.")
    elif _is_conditional(element, shown(element)):
        return
    elif namespace == MICROSOFT:
        raise refusal(
            element, f"{shown(element)} is an extension of Microsoft's. Write it as an xsl:function."
        )
    elif namespace and element.find(f"{XSL}fallback") is None:
        for scope in (element, *element.iterancestors()):
            prefixes = (_standard(scope, "extension-element-prefixes") or "").split()
            if namespace in {scope.nsmap.get(None if each == "#default" else each) for each in prefixes}:
                raise refusal(element, f"the extension {shown(element)} is not available. Write it in XSLT.")


def _give_collation(written: Element, sort: Element) -> None:
    if (collation := written_collation(written)) is None:
        raise refusal(
            written, "on Saxon, lang and case-order cannot be computed. Write an xsl:sort for each value."
        )
    for name in ("lang", "case-order"):
        sort.attrib.pop(name, "")
    sort.set("collation", f"http://saxon.sf.net/collation?rules={quote(collation.as_java_rules())}")


def _carry_attributes_in_href(instruction: Element, number: int) -> None:
    """Saxon captures only a URL and a tree, so the values of the attributes travel in the URL, as JSON."""
    parent, condition = instruction.getparent(), instruction.get("use-when")
    assert parent is not None
    scope = etree.Element(f"{XSL}if", {"test": "true()"} | ({"use-when": condition} if condition else {}))
    scope.tail, instruction.tail = instruction.tail, None
    parent.replace(instruction, scope)
    variable = append_element(scope, f"{XSL}variable", instruction.nsmap)
    variable.set("name", f"Q{{{OWN}}}asked")
    for name in ("xpath-default-namespace", "default-collation"):
        if (text := instruction.get(name)) is not None:
            variable.set(name, text)
    etree.SubElement(variable, "asked", frame.serializing_attributes(instruction) | {"number": str(number)})
    scope.append(instruction)
    maps = "Q{http://www.w3.org/2005/xpath-functions/map}"
    entries = f"{maps}merge($Q{{{OWN}}}asked/*/@* ! {maps}entry(name(), string()))"
    instruction.set("href", f"result:/{{encode-for-uri(serialize({entries}, map {{'method': 'json'}}))}}")
    instruction.attrib.update(frame.AS_UTF_8)


def _standard(element: Element, name: str) -> str | None:
    return element.get(name if str(element.tag).startswith(XSL) else XSL + name)


def _inherited(element: Element, name: str) -> str | None:
    values = (_standard(each, name) for each in (element, *element.iterancestors()))
    return next((each.strip() for each in values if each is not None), None)


def _is_conditional(element: Element, name: str) -> bool:
    return is_guarded(element, name) or _inherited(element, "use-when") is not None


def _is_optional(element: Element) -> bool:
    """Whether the sheet is prepared for a lookup that is missing."""
    return any(
        each.tag == f"{XSL}try" or "-available" in each.get("test", "") + each.get("select", "")
        for each in (element, *element.iterancestors())
    )


def _as_written(name: str) -> str:
    return f"Q{name}" if name.startswith("{") else name
