"""Where libxslt departs from XSLT 1.0 and cannot be corrected. Such a sheet, or such a file, needs Saxon."""

import re
from collections import Counter
from collections.abc import Iterator

from lxml import etree

from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.xml import Element
from ferrybus.processing_steps.xslt_engine.sheet import ROOTS, XSL, Sheet, excluded_namespaces, expanded
from ferrybus.processing_steps.xslt_engine.xpath import expressions_of, has_long_number, uses_in

_ID_OR_KEY_WITH_MORE = re.compile(r"""(^|\|)\s*((id|key)\s*\([^|]*\[|id\s*\(\s*["'][^"']*\s)""")
_ATTRIBUTE_BY_POSITION = re.compile(
    r"(@|attribute::)\s*([\w.-]+:)?(\*|node\(\))\s*\[(\s*\d|[^]]*\b(position|last)\s*\()"
)
_PREFIX = re.compile(r' xmlns:([^\s=]+)="([^"]*)"')
_REBOUND = (
    "//*[@*[namespace-uri()]][contains(name(), ':')]"
    "[namespace::*[name() = substring-before(name(..), ':')] != namespace-uri()]"
)
_META_WITHOUT_HEAD = re.compile(r"\s*(<!DOCTYPE[^>]*>\s*)?<html\b[^>]*>\s*<meta http-equiv", re.I)
_PRESERVED_BLANKS = (
    "count(//@xml:space[. = 'preserve']/..//text()[not(normalize-space())]"
    "[ancestor::*[@xml:space][1]/@xml:space = 'preserve'])"
)


class Departure(FerrybusError):
    """libxslt would get this file wrong. The message names what it meets there."""


def departures_in(sheet: Sheet) -> Iterator[tuple[Element, str]]:
    """Each place that libxslt would run wrongly, with words for what stands there."""
    for element in sheet.instructions():
        if what := _of_instruction(element) or _of_expressions(element):
            yield element, what
    yield from _of_attribute_sets(sheet)
    yield from _of_imports(sheet)
    yield from _of_space_rules(sheet)


def _of_instruction(element: Element) -> str | None:
    name, get = str(element.tag).removeprefix(XSL), element.get
    if not str(element.tag).startswith(XSL):
        root = element.getroottree().getroot()
        if excluded_namespaces(element) - (excluded_namespaces(root) if root.tag in ROOTS else set()):
            return "a prefix that is excluded at a result element, and not at the sheet's root,"
        return None
    if name == "number" and (
        get("letter-value") or "{" in get("grouping-size", "") + get("grouping-separator", "")
    ):
        return "xsl:number with letter-value or a computed grouping"
    if name == "decimal-format" and not get("zero-digit", "0").isascii():
        return "a zero-digit outside ASCII"
    if name == "output" and "XHTML 1.0" in get("doctype-public", "") and get("method") != "html":
        return "an XHTML doctype"  # for which libxml2 adds elements and a namespace
    patterns = f"{get('match', '')}|{get('count', '')}|{get('from', '')}"
    if _ID_OR_KEY_WITH_MORE.search(patterns):
        return "a pattern that starts with id() or key() and has a predicate or several ids"
    if _ATTRIBUTE_BY_POSITION.search(patterns):
        return "a pattern that picks an attribute by its position"
    return None


def _of_expressions(element: Element) -> str | None:
    for expression in expressions_of(element):
        if has_long_number(expression):
            return "a number of over 15 digits"
        for call in uses_in(expression).calls:
            bases = call.arguments[1:] if call.name == "document" else []
            if bases and not re.fullmatch(r"""document\(\s*(''|"")\s*\)""", bases[0]):
                return "document() with a second argument"  # libxslt guesses a base if that is empty
    return None


def _of_attribute_sets(sheet: Sheet) -> Iterator[tuple[Element, str]]:
    sets = list(sheet.declarations("attribute-set"))
    times = Counter(expanded(each, each.get("name", "")) for each in sets)
    local_names = {
        each.get("name")
        for each in sheet.instructions()
        if each.tag in (f"{XSL}variable", f"{XSL}param") and len(list(each.iterancestors())) > 1
    }
    global_names = {each.get("name") for kind in ("variable", "param") for each in sheet.declarations(kind)}
    for each in sets:
        if each.get("use-attribute-sets") and times[expanded(each, each.get("name", ""))] > 1:
            yield each, "an attribute set that is declared twice and uses others"
        expressions = (text for element in each.iter("*") for text in expressions_of(element))
        if local_names & global_names & {name for text in expressions for name in uses_in(text).variables}:
            yield each, "an attribute set with a global variable that a local one hides"


def _of_imports(sheet: Sheet) -> Iterator[tuple[Element, str]]:
    """libxslt lets xsl:apply-imports reach every file of lower precedence, not only those that its own imports."""
    if sum(len(root.findall(f"{XSL}import")) for root in sheet.roots.values()) > 1:
        for path, root in sheet.roots.items():
            for each in root.iter(f"{XSL}apply-imports") if path != sheet.path else ():
                yield each, "xsl:apply-imports below a sheet with several imports"


def _of_space_rules(sheet: Sheet) -> Iterator[tuple[Element, str]]:
    """Of two rules for one name, libxslt may follow the first."""
    for root in sheet.roots.values():
        kinds: dict[str, object] = {}
        for rule in root.iterchildren(f"{XSL}strip-space", f"{XSL}preserve-space"):
            for name in rule.get("elements", "").split():
                if kinds.setdefault(expanded(rule, name), rule.tag) != rule.tag:
                    yield rule, f"both xsl:strip-space and xsl:preserve-space for {name}"


def preserved_blanks(payload: Element) -> object:
    """How many blank texts xml:space protects. xsl:strip-space must leave them, and libxslt does not."""
    return payload.xpath(_PRESERVED_BLANKS)


def check_result(result: etree._ElementTree, text: str) -> None:
    """Raises Departure if the text is not the tree that the sheet built."""
    prefixes = [prefix for prefix, _ in set(_PREFIX.findall(text))]
    if len(prefixes) > len(set(prefixes)) and result.getroot() is not None and result.xpath(_REBOUND):
        raise Departure("an attribute with its element's prefix but another namespace")
    if _META_WITHOUT_HEAD.match(text):
        raise Departure("an HTML meta element outside head")
