"""What both engines are given."""

import re

from ferrybus.foundation.text import printable
from ferrybus.foundation.xml import Element, XmlError, parse_xml
from ferrybus.processing_steps.base import BadContent, File, StepError

# Not a file's URL, so that a reference relative to the payload leads nowhere.
PAYLOAD_URL = "payload:/"
_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def read_payload(file: File) -> Element:
    try:
        return parse_xml(file.read(), url=PAYLOAD_URL, encoding=file.encoding)
    except XmlError as error:
        raise BadContent(f"the file cannot be read as XML: {error}") from None


def check_parameter(name: str, text: str) -> str:
    if _NOT_XML.search(text):
        raise StepError(
            f"the parameter '{name}' would be '{printable(text)}', which XML cannot hold. "
            "Rename the file, or change the parameter."
        )
    return text
