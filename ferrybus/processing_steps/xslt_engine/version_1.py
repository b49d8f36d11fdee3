"""Rules of XSLT 1.0 that both engines break, since they do as XSLT 2.0 does. The copy of a sheet restores them."""

from urllib.parse import unquote
from xml.sax.saxutils import quoteattr

from lxml import etree

from ferrybus.foundation.text import printable
from ferrybus.foundation.xml import Element
from ferrybus.processing_steps.xslt_engine.copies import SheetCopy, declare, restore_prefixes
from ferrybus.processing_steps.xslt_engine.sheet import (
    EXSLT_COMMON,
    XSL,
    XSL_NAMESPACE,
    Sheet,
    expanded,
    is_data,
    name_of,
)

_OF_TEXT = {XSL + name for name in ("attribute", "comment", "processing-instruction")}
_WRITING_TEXT = {XSL + name for name in ("text", "value-of", "number")}
_WRITING_NOTHING = {XSL + name for name in ("variable", "param", "with-param", "sort", "message")}
_WRITING_THEIR_CONTENT = {XSL + name for name in ("if", "choose", "when", "otherwise", "for-each")}


def built_in_rules(sheet: Sheet) -> bytes | None:
    """A sheet to import before all others, with built-in templates that pass no parameter on. None if none is sent."""
    modes = {
        expanded(each, each.get("mode", ""))
        for each in sheet.instructions()
        if each.tag == f"{XSL}apply-templates" and each.find(f"{XSL}with-param") is not None
    }
    rules = ""
    for mode in sorted(modes):
        namespace, _, local = mode.rpartition("}")
        named = f"mode={quoteattr(local)}" if local else ""
        if namespace:
            named = f"xmlns:m={quoteattr(namespace[1:])} mode={quoteattr(f'm:{local}')}"
        rules += f'<template match="* | /" {named}><apply-templates {named}/></template>'
    return (
        f'<stylesheet version="1.0" xmlns="{XSL_NAMESPACE}">{rules}</stylesheet>'.encode() if rules else None
    )


def add_guards(sheet: Sheet, copy: SheetCopy) -> None:
    """Fails a file at an error that XSLT 1.0 lets an engine either report or pass over.

    To pass over it as prescribed would drop text or padding without a word.
    """
    for index, (written, element) in enumerate(copy.pairs):
        variable = f"ferrybus-{index}"
        if is_data(written):
            continue
        if written.tag in _OF_TEXT and not _writes_only_text(sheet, written, set()):
            _guard_text(written, element, variable)
        elif written.tag == f"{XSL}number" and written.get("value", "position()").strip() != "position()":
            _guard_number(written, element, variable)


def _writes_only_text(sheet: Sheet, parent: Element, called: set[str]) -> bool:
    """Whether that is certain whatever the file holds."""
    for child in parent.iterchildren("*"):
        if child.tag == f"{XSL}call-template":
            if (name := expanded(child, child.get("name", ""))) in called:
                continue
            called.add(name)
            bodies = [
                each
                for each in sheet.declarations("template")
                if expanded(each, each.get("name", "")) == name
            ]
        elif child.tag in _WRITING_THEIR_CONTENT:
            bodies = [child]
        elif child.tag in _WRITING_TEXT | _WRITING_NOTHING:
            continue
        else:
            return False
        if not all(_writes_only_text(sheet, body, called) for body in bodies):
            return False
    return True


def _guard_text(written: Element, element: Element, variable: str) -> None:
    children = list(element)
    content = etree.SubElement(element, f"{XSL}variable", name=variable)
    content.text, element.text = element.text, None
    scopes = [(each, each.nsmap) for child in children for each in child.iter("*")]
    content.extend(children)
    for each, namespaces in scopes:
        restore_prefixes(each, namespaces)
    guard = etree.SubElement(element, f"{XSL}if")
    declare(guard, "ferrybus-exsl", EXSLT_COMMON)
    guard.set("test", f"ferrybus-exsl:node-set(${variable})/node()[not(self::text())]")
    _stop(guard, written, f"xsl:{name_of(written)[1]} may hold only text. Take the text with xsl:value-of.")
    etree.SubElement(element, f"{XSL}value-of", select=f"${variable}")


def _guard_number(written: Element, element: Element, variable: str) -> None:
    value = element.makeelement(f"{XSL}variable", name=variable, select=f"number({element.get('value')})")
    element.addprevious(value)
    restore_prefixes(value, written.nsmap)
    fit = f"${variable} >= 0.5 and ${variable} < 1 div 0"
    if written.get("format", "1") == "1":  # which writes 0 as prescribed
        fit += f" or ${variable} = 0"
    element.addprevious(guard := element.makeelement(f"{XSL}if", test=f"not({fit})"))
    _stop(guard, written, "the value of xsl:number is not 1 or more. Use format-number().")
    element.set("value", f"${variable}")


def _stop(guard: Element, written: Element, cause: str) -> None:
    file_name = unquote((written.getroottree().docinfo.URL or "").rpartition("/")[2])
    message = etree.SubElement(guard, f"{XSL}message", terminate="yes")
    message.text = f"at line {written.sourceline} of {printable(file_name)}, {cause}"
