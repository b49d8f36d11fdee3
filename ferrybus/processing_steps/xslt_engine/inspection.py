"""Refusing a sheet that libxslt would run wrongly, or fail on only when some file reaches that branch."""

import re
from collections.abc import Iterator
from urllib.parse import urljoin

from lxml import etree

from ferrybus.foundation.xml import Element
from ferrybus.processing_steps.xslt_engine import vocabulary
from ferrybus.processing_steps.xslt_engine.sheet import (
    EXSLT_COMMON,
    EXSLT_FUNCTIONS,
    MICROSOFT,
    NODE_SET,
    ROOTS,
    XSL,
    XSL_NAMESPACE,
    LookupRefused,
    Sheet,
    as_url,
    expanded,
    name_of,
    refusal,
)
from ferrybus.processing_steps.xslt_engine.xpath import Call, expressions_in_template, uses_in

_EXSLT_FUNCTION = f"{{{EXSLT_FUNCTIONS}}}function"
_EXSLT_RESULT = f"{{{EXSLT_FUNCTIONS}}}result"
_WRITERS = {
    f"{{{EXSLT_COMMON}}}document",
    "{http://icl.com/saxon}output",
    "{org.apache.xalan.xslt.extensions.Redirect}write",
    "{http://www.jclark.com/xt}document",
}
_REWRITE = "Rewrite it in XSLT 1.0, with EXSLT where needed."
_LATER = 'If it is of a later XSLT, mark the sheet version="2.0" or "3.0".'


def inspect_sheet(sheet: Sheet) -> None:
    """Raise SettingError for the first thing that cannot run rightly."""
    inspector = _Inspector(sheet)
    for root in sheet.roots.values():
        inspector.visit(root, frozenset())


class _Inspector:
    def __init__(self, sheet: Sheet) -> None:
        self._sheet = sheet
        self._globals = self._names(f"{XSL}variable", f"{XSL}param")
        self._templates = self._names(f"{XSL}template")
        self._own_functions = self._names(_EXSLT_FUNCTION)
        self._keys = self._names(f"{XSL}key")
        self._attribute_sets = self._names(f"{XSL}attribute-set")

    def _names(self, *tags: str) -> set[str]:
        return {expanded(each, each.get("name", "")) for each in self._sheet.top_level if each.tag in tags}

    def visit(self, element: Element, extensions: frozenset[str | None]) -> None:
        """`extensions` are the namespaces whose elements are instructions here, and not output."""
        namespace, local = name_of(element)
        parent = element.getparent()
        prefixes = element.get(("" if element.tag in ROOTS else XSL) + "extension-element-prefixes", "")
        extensions |= {element.nsmap.get(None if each == "#default" else each) for each in prefixes.split()}
        children = list(element.iterchildren("*"))
        if namespace == XSL_NAMESPACE:
            self._check_instruction(element, local)
        elif namespace == MICROSOFT:
            raise refusal(element, f"{shown(element)} is an extension of Microsoft's. {_REWRITE}")
        elif element.tag == _EXSLT_FUNCTION and namespace not in extensions:
            raise refusal(
                element, f"{shown(element)} needs its prefix in extension-element-prefixes. Add it."
            )
        elif element.tag in (_EXSLT_FUNCTION, _EXSLT_RESULT):
            self._check_expression(element, element.get("select", "."))
        elif parent is not None and parent.tag in ROOTS:
            return  # data for document('')
        elif namespace and namespace in extensions:
            children = _fallbacks_of_extension(element)
        else:
            self._check_result_element(element)
        self._check_attribute_sets(element, XSL if namespace != XSL_NAMESPACE else "")
        for child in children:
            self.visit(child, extensions)

    def _check_instruction(self, element: Element, name: str) -> None:
        if name not in vocabulary.ELEMENTS:
            raise refusal(element, f"xsl:{name} is not part of XSLT 1.0. {_LATER}")
        for attribute, value in element.items():
            if (name, attribute) in vocabulary.EXPRESSIONS:
                self._check_expression(element, value)
            elif (name, attribute) in vocabulary.TEMPLATES:
                self._check_template(element, value)
            elif attribute not in vocabulary.ELEMENTS[name] and not attribute.startswith("{"):
                raise refusal(element, f"xsl:{name} has no attribute '{attribute}' in XSLT 1.0. {_LATER}")
        if re.search(r"[#\s]", mode := element.get("mode", "").strip()):
            raise refusal(element, f'mode="{mode}" needs XSLT 2.0. Name one mode.')
        if name == "number" and element.get("level") == "any" and _counts_its_start(element):
            raise refusal(
                element,
                "engines differ on whether a node that matches 'from' is counted. Take it out of 'count'.",
            )
        if name == "decimal-format" and element.get("decimal-separator", 0) == element.get(
            "grouping-separator"
        ):
            raise refusal(element, "decimal-separator and grouping-separator are the same. Change one.")
        called = element.get("name", "")
        if name == "call-template" and expanded(element, called) not in self._templates:
            raise refusal(element, f"there is no template named '{called}'. Check the name and the includes.")

    def _check_attribute_sets(self, element: Element, namespace: str) -> None:
        for name in element.get(f"{namespace}use-attribute-sets", "").split():
            if expanded(element, name) not in self._attribute_sets:
                raise refusal(element, f"there is no attribute set '{name}'. Check the name and includes.")

    def _check_result_element(self, element: Element) -> None:
        for attribute, value in element.items():
            name = attribute.removeprefix(XSL)
            if name == attribute:
                self._check_template(element, value)
            elif name not in vocabulary.ON_RESULT_ELEMENTS:
                raise refusal(element, f"the attribute xsl:{name} is not part of XSLT 1.0. {_LATER}")
            elif name == "version":
                _check_version(element, value)

    def _check_template(self, element: Element, text: str) -> None:
        try:
            expressions = list(expressions_in_template(text))
        except ValueError as error:
            raise refusal(element, f'in "{text}", {error}') from None
        for expression in expressions:
            self._check_expression(element, expression)

    def _check_expression(self, element: Element, expression: str) -> None:
        try:
            etree.XPath(expression)
        except etree.XPathSyntaxError:
            written = " ".join(expression.split())
            raise refusal(
                element, f'"{written}" is not XPath 1.0. Correct it, without XPath 2.0 syntax.'
            ) from None
        uses = uses_in(expression)
        for call in uses.calls:
            self._check_call(element, call)
        for name in uses.names:
            expanded(element, name)
        for name in uses.variables:
            wanted = expanded(element, name)
            if wanted not in self._globals and wanted not in _local_variables(element):
                raise refusal(element, f"${name} is not declared here. Check its name and its scope.")

    def _check_call(self, element: Element, call: Call) -> None:
        if ":" in call.name:
            self._check_extension_call(element, call)
        elif call.name not in vocabulary.FUNCTIONS:
            if not is_guarded(element, call.name):
                raise refusal(element, f"{call.name}() is not a function of XSLT 1.0. {_LATER}")
        elif (given := len(call.arguments)) not in vocabulary.FUNCTIONS[call.name]:
            raise refusal(
                element, f"{call.name}() cannot take {given} arguments in XSLT 1.0. Correct the call."
            )
        elif call.name == "key" and (key := Call("key", call.arguments[:1]).literal()):
            if expanded(element, key) not in self._keys:
                raise refusal(element, f"there is no xsl:key named '{key}'. Check the name and the includes.")
        elif call.name == "format-number" and re.fullmatch(r"""['"].*¤.*""", call.arguments[1]):
            raise refusal(element, "a pattern may not hold ¤ in XSLT 1.0. Write the currency's own sign.")
        elif call.name == "format-number" and self._misreads_quotes(call.arguments[1]):
            raise refusal(element, "the quoted text in this pattern would be misread. Add it with concat().")
        elif call.name == "document" and (reference := call.literal()):
            if reference != as_url(reference):
                raise refusal(element, f"document() takes a URL. Write '{as_url(reference)}'.")
            try:
                self._sheet.lookup(urljoin(element.base or "", reference))
            except LookupRefused as error:
                raise refusal(element, str(error)) from None

    def _misreads_quotes(self, pattern: str) -> bool:
        """libxslt takes a quote to protect the next character, where the standard has it enclose a text."""
        if any("'" in each.values() for each in self._sheet.declarations("decimal-format")):
            return False
        quoted = re.findall(r"'([^']+)'(.?)", pattern) if re.fullmatch(r'"[^"]*"', pattern) else []
        return any(after in '"' or re.search("[#0.,;%‰]", text[1:] + after) for text, after in quoted)

    def _check_extension_call(self, element: Element, call: Call) -> None:
        name = expanded(element, call.name)
        namespace, _, local = name[1:].rpartition("}")
        if name in (*self._own_functions, *NODE_SET) or vocabulary.is_available("function", namespace, local):
            return
        if is_guarded(element, call.name):
            return
        if namespace != MICROSOFT:
            raise refusal(element, f"{call.name}() of {namespace} is not available. {_REWRITE}")
        raise refusal(element, f"{call.name}() is an extension of Microsoft's. {_REWRITE}")


def _counts_its_start(number: Element) -> bool:
    counted, starts = ({*map(str.strip, number.get(each, "").split("|"))} for each in ("count", "from"))
    return bool(counted & starts - {""})


def _check_version(element: Element, version: str) -> None:
    if version not in ("1.0", "1.1"):
        raise refusal(
            element,
            f"this is XSLT {version}, in a sheet marked 1.0. Give the root that version.",
        )


def _fallbacks_of_extension(element: Element) -> list[Element]:
    if element.tag in _WRITERS:
        raise refusal(element, f"{shown(element)} writes a file, which a sheet may not do. Remove it.")
    fallbacks = element.findall(f"{XSL}fallback")
    is_known = vocabulary.is_available("element", *name_of(element))
    if not (is_known or fallbacks or is_guarded(element, shown(element))):
        raise refusal(element, f"the extension {shown(element)} is not available. {_REWRITE}")
    return fallbacks


def is_guarded(element: Element, name: str) -> bool:
    """Whether a portable sheet uses `name` only in a branch that is taken where it exists."""
    test = re.compile(
        rf"""\s*(function|element)-available\s*\(\s*["']{re.escape(name)}["']\s*\)\s*(and\b.*)?""", re.S
    )
    return any(
        branch.tag in (f"{XSL}if", f"{XSL}when") and test.fullmatch(branch.get("test", ""))
        for branch in (element, *element.iterancestors())
    )


def _local_variables(element: Element) -> Iterator[str]:
    for scope in (element, *element.iterancestors()):
        for earlier in scope.itersiblings(f"{XSL}variable", f"{XSL}param", preceding=True):
            yield expanded(earlier, earlier.get("name", ""))


def shown(element: Element) -> str:
    return f"{element.prefix or ''}:{name_of(element)[1]}".lstrip(":")
