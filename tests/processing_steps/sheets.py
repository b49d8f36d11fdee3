"""Small stylesheets for tests."""

import re

from ferrybus.processing_steps import File
from tests.processing_steps.running import make_step, run_step

XSL = 'xmlns:xsl="http://www.w3.org/1999/XSL/Transform"'
TEXT = '<xsl:output method="text"/>'
VERSION = "1.0"  # what `write` puts in place of 1.0, so that one test serves both engines


def sheet(body=None, top="", root='version="1.0"'):
    """`top` is on line 2, and `body`, the template for the root, on line 3."""
    template = "" if body is None else f'<xsl:template match="/">{body}</xsl:template>'
    return f"<xsl:stylesheet {XSL} {root}>\n{top}\n{template}</xsl:stylesheet>"


def value(expression):
    return f'<xsl:value-of select="{expression}"/>'


def write(path, text, codec="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = re.sub(r'(<xsl:stylesheet [^>]*version=|xsl:version=)"1\.0"', rf'\1"{VERSION}"', text)
    path.write_bytes(text.encode(codec))


def xslt(folder, text, **values):
    write(folder / "main.xsl", text)
    return make_step("xslt", folder, {"stylesheet": "main.xsl"} | values)


def transform(step, payload="<a/>"):
    return run_step(
        step, File.of("a.xml", payload if isinstance(payload, bytes) else payload.encode())
    ).read()
