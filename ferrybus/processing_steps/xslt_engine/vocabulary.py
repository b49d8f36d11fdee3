"""What XSLT 1.0 consists of, and which extensions the installed libxslt has."""

from functools import cache

from lxml import etree

from ferrybus.processing_steps.xslt_engine.copies import append_element
from ferrybus.processing_steps.xslt_engine.sheet import XSL, XSL_NAMESPACE

# Each element's attributes. A trailing = marks an expression or pattern, and {} a value template.
_ROOT = "version id extension-element-prefixes exclude-result-prefixes"
_ELEMENTS = {
    "apply-imports": "",
    "apply-templates": "select= mode",
    "attribute": "name{} namespace{}",
    "attribute-set": "name use-attribute-sets",
    "call-template": "name",
    "choose": "",
    "comment": "",
    "copy": "use-attribute-sets",
    "copy-of": "select=",
    "decimal-format": "name decimal-separator grouping-separator infinity minus-sign NaN percent per-mille "
    "zero-digit digit pattern-separator",
    "element": "name{} namespace{} use-attribute-sets",
    "fallback": "",
    "for-each": "select=",
    "if": "test=",
    "import": "href",
    "include": "href",
    "key": "name match= use=",
    "message": "terminate",
    "namespace-alias": "stylesheet-prefix result-prefix",
    "number": "level count= from= value= format{} lang{} letter-value{} grouping-separator{} grouping-size{}",
    "otherwise": "",
    "output": "method version encoding omit-xml-declaration standalone doctype-public doctype-system "
    "cdata-section-elements indent media-type",
    "param": "name select=",
    "preserve-space": "elements",
    "processing-instruction": "name{}",
    "sort": "select= lang{} data-type{} order{} case-order{}",
    "strip-space": "elements",
    "stylesheet": _ROOT,
    "template": "match= name priority mode",
    "text": "disable-output-escaping",
    "transform": _ROOT,
    "value-of": "select= disable-output-escaping",
    "variable": "name select=",
    "when": "test=",
    "with-param": "name select=",
}
ELEMENTS = {element: {word.rstrip("={}") for word in words.split()} for element, words in _ELEMENTS.items()}
EXPRESSIONS, TEMPLATES = (
    {
        (element, word.removesuffix(mark))
        for element, words in _ELEMENTS.items()
        for word in words.split()
        if mark in word
    }
    for mark in ("=", "{}")
)
ON_RESULT_ELEMENTS = {
    "version",
    "extension-element-prefixes",
    "exclude-result-prefixes",
    "use-attribute-sets",
}

FUNCTIONS = {
    name: range(fewest, most + 1)
    for fewest, most, names in (
        (0, 0, "last position true false current node text comment"),
        (0, 1, "local-name namespace-uri name string string-length normalize-space number generate-id"),
        (0, 1, "processing-instruction"),
        (1, 1, "count id boolean not lang sum floor ceiling round"),
        (1, 1, "unparsed-entity-uri system-property element-available function-available"),
        (1, 2, "document"),
        (2, 2, "starts-with contains substring-before substring-after key"),
        (2, 3, "substring format-number"),
        (3, 3, "translate"),
        (2, 2**31, "concat"),
    )
    for name in names.split()
}
"""How many arguments each takes. Node tests look like calls, so they are here too."""


@cache
def is_available(kind: str, namespace: str, name: str) -> bool:
    """Ask libxslt whether it has an extension `function` or `element`."""
    probe = etree.Element("answer", {f"{XSL}version": "1.0"}, nsmap={"xsl": XSL_NAMESPACE})
    question = append_element(probe, f"{XSL}value-of", {"asked": namespace})
    question.set("select", f"{kind}-available('asked:{name}')")
    return etree.XSLT(probe)(etree.Element("nothing")).getroot().text == "true"
