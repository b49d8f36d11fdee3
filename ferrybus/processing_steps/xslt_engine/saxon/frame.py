"""The sheet that imports the user's. It holds what stands in for reading and writing files.

Saxon's free edition cannot call back into Python. So a lookup that has not been handed in is asked for
in a message, and the transformation is run again with it.
"""

from collections.abc import Iterable
from xml.sax.saxutils import quoteattr

from lxml import etree

from ferrybus.foundation.xml import Element, parse_xml
from ferrybus.processing_steps.xslt_engine.copies import append_element, serialize
from ferrybus.processing_steps.xslt_engine.saxon.program import OWN, WANTED
from ferrybus.processing_steps.xslt_engine.sheet import XSL, XSL_NAMESPACE

DOCUMENT_READERS = ("doc", "doc-available", "document")
TEXT_READERS = ("unparsed-text", "unparsed-text-lines", "unparsed-text-available", "json-doc")
AS_UTF_8 = {"encoding": "UTF-8", "byte-order-mark": "no"}  # output.py does the encoding

_DECLARATIONS = f"""
<xsl:param name="f:lookups"/><xsl:param name="f:attributes"/><xsl:param name="f:content"/>
<xsl:variable name="f:given" select="parse-json($f:lookups)"/>
<xsl:variable name="f:trees" select="map:merge(
  map:keys($f:given)[starts-with(., 'xml ')] ! map:entry(., $f:given(.)?text ! parse-xml(.)))"/>
<xsl:template name="f:stripped"><xsl:copy-of select="."/></xsl:template>
<xsl:function name="f:key"><xsl:param name="kind"/><xsl:param name="href" as="xs:string?"/><xsl:param name="base"/>
  <xsl:sequence select="$href ! ($kind || ' ' || replace(resolve-uri(iri-to-uri(.), $base), '^file:///', 'file:/'))"/>
</xsl:function>
<xsl:function name="f:entry"><xsl:param name="key"/>
  <xsl:for-each select="$key">
    <xsl:if test="not(map:contains($f:given, .))"><xsl:message select="'{WANTED}' || ."/></xsl:if>
    <xsl:sequence select="$f:given(.)"/>
  </xsl:for-each>
</xsl:function>
<xsl:function name="f:text"><xsl:param name="key"/><xsl:param name="code"/>
  <xsl:sequence select="f:entry($key) ! (if (?error) then error(xs:QName($code), ?error) else ?text)"/>
</xsl:function>
<xsl:function name="f:tree"><xsl:param name="key"/>
  <xsl:sequence select="f:text($key, 'err:FODC0002') ! $f:trees($key)"/>
</xsl:function>
<xsl:function name="f:base"><xsl:param name="node"/>
  <xsl:sequence select="(map:keys($f:trees)[$f:trees(.) is root($node)] ! substring(., 5), base-uri($node))[1]"/>
</xsl:function>
"""
_NODE_SET = """<xsl:function name="{}"><xsl:param name="tree"/>
  <xsl:sequence select="$tree[. instance of node()]"/>
  <xsl:for-each select="$tree[not(. instance of node())]"><xsl:value-of select="."/></xsl:for-each>
</xsl:function>"""
_TEXT = "f:text(f:key({}, $a, $base), 'err:FOUT1170')"
_HAS = "exists(f:entry(f:key({}, $a, $base))?text)"
_LINES = f"({_TEXT} ! tokenize(., '\\r\\n|\\r|\\n')[position() lt last() or . ne ''])"
_DEFAULT, _NAMED = "'text:UTF-8'", "'text:' || $b"
_READERS = {
    ("doc", "a"): "f:tree(f:key('xml', $a, $base))",
    ("doc-available", "a"): _HAS.format("'xml'"),
    ("document", "a"): "($a ! (let $from := if (. instance of node()) then f:base(.) else $base "
    "return data(.) ! f:tree(f:key('xml', ., $from))))/.",
    ("document", "ab"): "(data($a) ! f:tree(f:key('xml', ., f:base($b[1]))))/.",
    ("unparsed-text", "a"): _TEXT.format(_DEFAULT),
    ("unparsed-text", "ab"): _TEXT.format(_NAMED),
    ("unparsed-text-lines", "a"): _LINES.format(_DEFAULT),
    ("unparsed-text-lines", "ab"): _LINES.format(_NAMED),
    ("unparsed-text-available", "a"): _HAS.format(_DEFAULT),
    ("unparsed-text-available", "ab"): _HAS.format(_NAMED),
    ("json-doc", "a"): f"parse-json({_TEXT.format(_DEFAULT)})",
    ("json-doc", "ab"): f"parse-json({_TEXT.format(_DEFAULT)}, $b)",
}
_PREFIXES = (
    f'xmlns:xsl="{XSL_NAMESPACE}" xmlns:f="{OWN}" xmlns:xs="http://www.w3.org/2001/XMLSchema" '
    'xmlns:map="http://www.w3.org/2005/xpath-functions/map" xmlns:err="http://www.w3.org/2005/xqt-errors"'
)


def reader_name(function: str, base_number: int) -> str:
    return f"Q{{{OWN}}}{function}-{base_number}"


def build_frame(
    imports: Iterable[str],
    bases: Iterable[str],
    formats: Iterable[str],
    writers: Iterable[Element],
    node_sets: Iterable[str],
    default_mode: str | None,
) -> bytes:
    """`bases` are the URLs that lookups are relative to. Each gets functions of its own.

    `node_sets` are the names under which to offer XSLT 1.0's usual extension node-set().
    """
    readers = (
        f'<xsl:function name="{reader_name(name, number)}">'
        + "".join(f'<xsl:param name="{each}"/>' for each in arguments)
        + f'<xsl:variable name="base" as="xs:string"><xsl:text>{quoteattr(base)[1:-1]}</xsl:text></xsl:variable>'
        + f'<xsl:sequence select="{body}"/></xsl:function>'
        for number, base in enumerate(bases)
        for (name, arguments), body in _READERS.items()
    )
    imported = "".join(f'<xsl:import href="{each}"/>' for each in imports)
    root = parse_xml(
        f'<xsl:stylesheet version="3.0" {_PREFIXES}>{imported}'
        f"{_DECLARATIONS}{''.join(readers)}{''.join(map(_NODE_SET.format, node_sets))}</xsl:stylesheet>".encode()
    )
    if default_mode:
        root.set("default-mode", default_mode)
    for name in formats:
        etree.SubElement(root, f"{XSL}output", AS_UTF_8 | ({"name": name} if name else {}))
    for number, instruction in enumerate(writers):
        _add_writer(root, number, instruction)
    return serialize(root)


def _add_writer(root: Element, number: int, instruction: Element) -> None:
    """Writes a captured document as the principal result, with the attributes that its instruction had."""
    template = etree.SubElement(root, f"{XSL}template", name=f"f:write-{number}")
    writer = append_element(template, f"{XSL}result-document", instruction.nsmap)
    for name, text in serializing_attributes(instruction).items():
        if name != "href":
            writer.set(name, f"{{parse-json($Q{{{OWN}}}attributes)('{name}')}}" if "{" in text else text)
    writer.attrib.update(AS_UTF_8)
    etree.SubElement(writer, f"{XSL}sequence", select=f"$Q{{{OWN}}}content")


def serializing_attributes(instruction: Element) -> dict[str, str]:
    general = ("use-when", "version", "expand-text", "xpath-default-namespace", "validation", "type")
    return {
        name: text
        for name, text in instruction.items()
        if name not in general and not name.startswith(("{", "default-", "exclude-res", "extension-"))
    }
