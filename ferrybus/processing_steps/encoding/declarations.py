"""Where XML and HTML say what encoding they are in. Each function takes the start of a text."""

import re

# \s includes NEL, which ends the lines of EBCDIC files.
_XML = re.compile(r"""\s*<\?xml(?=\s)(?:\s+version\s*=\s*(?:"[^"]*"|'[^']*'))?""")
_XML_ENCODING = re.compile(r"""[^>]*?\sencoding\s*=\s*["']([^"'>]*)["']""")
_HTML = re.compile(r"\s*+(?:(?><\?.*?>|<!--.*?-->)\s*+)*+<(?:!doctype\s+html|html|head|meta)\b", re.I | re.S)
_HTML_PARTS = re.compile(r"<!--.*?(?:-->|\Z)|<script\b.*?(?:</script|\Z)|<body\b|<meta\s[^<>]*", re.I | re.S)
_ATTRIBUTE = re.compile(r"""\s([\w-]++)\s*+=\s*+(?:"([^"]*)"|'([^']*)'|([^\s"'/]+))""")
_CHARSET_IN_CONTENT = re.compile(r"""charset\s*=\s*["']?([\w.:-]+)""", re.I)


def declared_names(head: str) -> list[str]:
    return [head[start:end] for start, end in _name_spans(head)]


def has_xml_declaration(head: str) -> bool:
    return _XML.match(head) is not None


def rename_encoding(head: str, name: str) -> str:
    """Put `name` wherever an encoding is named, unless it stands there in some letter case."""
    for start, end in reversed(_name_spans(head)):
        if head[start:end].upper() != name.upper():
            head = head[:start] + name + head[end:]
    return head


def with_xml_encoding(head: str, name: str) -> str:
    """Make sure of an XML declaration that names an encoding."""
    declaration = _XML.match(head)
    if declaration is None:
        return f'<?xml version="1.0" encoding="{name}"?>{head}'
    if _XML_ENCODING.match(head, declaration.end()):
        return head
    return f'{declaration[0]} encoding="{name}"{head[declaration.end() :]}'


def _name_spans(head: str) -> list[tuple[int, int]]:
    spans = []
    if (declaration := _XML.match(head)) and (named := _XML_ENCODING.match(head, declaration.end())):
        spans.append(named.span(1))
    for part in _HTML_PARTS.finditer(head) if _HTML.match(head) else ():
        if part[0].lower() == "<body":
            break
        if part[0].lower().startswith("<meta") and (span := _meta_span(head, part)):
            spans.append(span)
    return spans


def _meta_span(head: str, tag: re.Match[str]) -> tuple[int, int] | None:
    values = {
        found[1].lower(): found.span(found.lastindex or 0) for found in _ATTRIBUTE.finditer(head, *tag.span())
    }
    if "charset" in values:
        return values["charset"]
    if "http-equiv" in values and "content" in values:
        named = _CHARSET_IN_CONTENT.search(head, *values["content"])
        return named.span(1) if named else None
    return None
