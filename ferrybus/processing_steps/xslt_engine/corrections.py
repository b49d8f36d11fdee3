"""The copy of an XSLT 1.0 sheet that libxslt gets, rewritten where that makes it follow the standard."""

import re
from itertools import takewhile
from pathlib import Path
from typing import Any, cast

from lxml import etree

from ferrybus.foundation.text import printable
from ferrybus.foundation.xml import Element
from ferrybus.processing_steps.base import StepError
from ferrybus.processing_steps.xslt_engine.collation import collation_for, is_collated, written_collation
from ferrybus.processing_steps.xslt_engine.copies import SheetCopy, append_element, declare
from ferrybus.processing_steps.xslt_engine.sheet import (
    EXSLT_COMMON,
    EXSLT_FUNCTIONS,
    MICROSOFT,
    ROOTS,
    XSL,
    XSL_NAMESPACE,
    Sheet,
    excluded_namespaces,
    is_data,
    name_of,
)
from ferrybus.processing_steps.xslt_engine.version_1 import add_guards, built_in_rules
from ferrybus.processing_steps.xslt_engine.xpath import template_as_expression, with_expressions_changed

FOLLOWING_URL = "ferrybus:following"
"""The sheet asks for this document when following:: is about to miss what an attribute's element holds."""
_NODE_SET_SHEET = f"""<xsl:stylesheet version="1.0" xmlns:xsl="{XSL_NAMESPACE}" xmlns:ms="{MICROSOFT}"
  xmlns:exsl="{EXSLT_COMMON}" xmlns:func="{EXSLT_FUNCTIONS}" extension-element-prefixes="func">
  <func:function name="ms:node-set"><xsl:param name="tree"/><func:result select="exsl:node-set($tree)"/></func:function>
</xsl:stylesheet>""".encode()

_FOLLOWING = re.compile(
    r""""[^"]*"|'[^']*'|(?<![\w.-])following\s*::\s*(?P<test>(?:node|text|comment|processing-instruction)\s*\([^)]*\)"""
    r"|\*|[\w.-]+(?::(?:\*|[\w.-]+))?)"
)
_OWN = "urn:ferrybus:xslt"
_OUTER = {XSL + name for name in ("template", "element", "copy")}
_HALF_A_DOCTYPE = re.compile(r'((?:<\?xml[^>]*>\n)?)<!DOCTYPE \S+ PUBLIC "[^"]*" "">\n')
_BLANK = " \t\r\n"
_CHILD_OR_ATTRIBUTE = re.compile(
    r"(@?(\w[\w.-]*:)?(\w[\w.-]*|\*)|(node|text|comment|processing-instruction)\(\))(\[[^][]*\])*"
)


class Corrected:
    def __init__(self, sheet: Sheet) -> None:
        self._sheet = sheet
        self._copies = {path: SheetCopy(root) for path, root in sheet.roots.items()}
        self.additions: dict[str, bytes] = {}
        """The sheets of our own that the copy imports or includes, by URL."""
        copies_top_down = _copies_top_down(sheet)
        for copy in self._copies.values():
            for written, element in copy.pairs:
                if not is_data(written):
                    _correct(element)
                    _declare_namespaces(written, element)
                    if written.tag == f"{XSL}copy" and not copies_top_down:
                        _copy_all_namespaces(element)
                    if is_collated(written):
                        written_collation(written)
                        _sort_by_key(element)
            add_guards(sheet, copy)
        self._complete(self._copies[sheet.path])
        self.files = {path: copy.serialized() for path, copy in self._copies.items()}

    def line(self, path: Path, line: int) -> int:
        """Where a line of the copy stands in the user's file."""
        return self._copies[path].lines.get(line, line) if path in self._copies else line

    def _complete(self, main: SheetCopy) -> None:
        """Adds what libxslt looks for only in the main file."""
        if main.root.tag not in ROOTS:  # the short form, which is one template
            root = etree.Element(f"{XSL}stylesheet", version="1.0", nsmap={"xsl": XSL_NAMESPACE})
            etree.SubElement(root, f"{XSL}template", match="/").append(main.root)
            main.root = root
        sheet, root = self._sheet, main.root
        defaults = [each for each in sheet.declarations("decimal-format") if each.get("name") is None]
        if any(each.getparent() is not sheet.roots[sheet.path] for each in defaults):
            etree.SubElement(
                root, f"{XSL}decimal-format", dict(item for each in defaults for item in each.items())
            )
        for each in sheet.declarations("output"):
            if names := each.get("cdata-section-elements"):
                append_element(root, f"{XSL}output", each.nsmap).set("cdata-section-elements", names)
        namespaces = (each.nsmap.values() for each in sheet.instructions())
        if any(MICROSOFT in each for each in namespaces):
            root.append(self._addition("include", "ferrybus:node-set", _NODE_SET_SHEET))
        if rules := built_in_rules(sheet):
            root.insert(0, self._addition("import", "ferrybus:built-in", rules))

    def _addition(self, instruction: str, url: str, content: bytes) -> Element:
        self.additions[url] = content
        return etree.Element(XSL + instruction, href=url)


def _correct(element: Element) -> None:
    for name, text in with_expressions_changed(element, lambda text: _FOLLOWING.sub(_guarded, text)):
        element.set(name, text)
    texts = [element.text, *(child.tail for child in element)]
    if any(text and text.strip(_BLANK) for text in texts):
        # A comment does not divide a text, so the blank part beside it must stay.
        for child in list(element.iterchildren(etree.Comment, etree.ProcessingInstruction)):
            _remove_keeping_tail(child, element)
    elif element.tag == f"{XSL}comment":  # or an empty one is left out
        etree.SubElement(element, f"{XSL}value-of", select="''")


def _copy_all_namespaces(copy: Element) -> None:
    """libxslt takes only the declarations on the element itself. This slows a sheet by a third or more."""
    copy.insert(0, namespaces := copy.makeelement(f"{XSL}copy-of", select="namespace::*"))
    namespaces.tail, copy.text = copy.text, None


def _copies_top_down(sheet: Sheet) -> bool:
    """Whether an element is copied only into the copy of its parent, and so has its ancestors' namespaces."""
    for each in sheet.instructions():
        place = getattr(each.getparent(), "tag", None)
        if each.tag == f"{XSL}apply-templates":
            steps = "".join(each.get("select", "*").split()).split("|")
            if (
                place != f"{XSL}copy"
                or each.get("mode")
                or not all(map(_CHILD_OR_ATTRIBUTE.fullmatch, steps))
            ):
                return False
        elif each.tag in (f"{XSL}apply-imports", f"{XSL}call-template") or (
            each.tag == f"{XSL}copy" and place != f"{XSL}template"
        ):
            return False
    # A built-in template would go on to an element's children without copying it.
    patterns = (each.get("match", "") for each in sheet.declarations("template") if not each.get("mode"))
    return any(step.strip() in ("*", "node()") for each in patterns for step in each.split("|"))


def _declare_namespaces(written: Element, element: Element) -> None:
    """A result element must bring the namespaces that are in scope, as for the value in xsi:type="p:Order".

    libxslt leaves out those declared on an instruction, and all of them within xsl:element and xsl:copy.
    """
    parent = written.getparent()
    if parent is None or name_of(written)[0] in (XSL_NAMESPACE, EXSLT_FUNCTIONS):
        return
    for outer in written.iterancestors():
        if outer.tag in _OUTER or name_of(outer)[0] != XSL_NAMESPACE:
            break
    given = {} if outer.tag in (f"{XSL}element", f"{XSL}copy") else outer.nsmap
    excluded = {"", XSL_NAMESPACE}.union(*map(excluded_namespaces, (written, *written.iterancestors())))
    declarations = takewhile(
        lambda each: each[0] == "start-ns", etree.iterwalk(written, ("start-ns", "start"))
    )
    own = {cast(tuple[str, str], declaration)[0] or None for _, declaration in declarations}
    for prefix, name in parent.nsmap.items():
        if name not in excluded and prefix not in own and given.get(prefix) != name:
            declare(element, prefix, name)


def _sort_by_key(sort: Element) -> None:
    declare(sort, "ferrybus-own", _OWN)
    how = (template_as_expression(sort.get(name, "")) for name in ("lang", "case-order", "data-type"))
    sort.set("select", f"ferrybus-own:sort-key(string({sort.get('select', '.')}), {', '.join(how)})")
    etree.strip_attributes(sort, "lang", "case-order")


def _sort_key(_: object, text: str, lang: str, case_order: str, data_type: str) -> str:
    try:
        return text if data_type == "number" else collation_for(str(lang), case_order.strip()).key(text)
    except ValueError as error:
        raise StepError(printable(str(error))) from None


def corrected_result(text: str) -> str:
    """doctype-public means nothing in XML without doctype-system."""
    found = _HALF_A_DOCTYPE.match(text)
    return found[1] + text[found.end() :] if found else text


EXTENSIONS: Any = {(_OWN, "sort-key"): _sort_key}


def _guarded(found: re.Match[str]) -> str:
    if not found["test"]:
        return found[0]
    is_child = "self::* or count(. | ../node()) = count(../node())"
    guard = f"{is_child} or not(../descendant::{found['test']}) or document('{FOLLOWING_URL}')"
    return f"self::node()[{guard}]/{found[0]}"


def _remove_keeping_tail(child: Element, parent: Element) -> None:
    if (previous := child.getprevious()) is None:
        parent.text = (parent.text or "") + (child.tail or "")
    else:
        previous.tail = (previous.tail or "") + (child.tail or "")
    parent.remove(child)
