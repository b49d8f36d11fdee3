"""XPath 1.0 in which a name without a prefix matches in any namespace. Importing this loads lxml."""

import math
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from lxml import etree

from ferrybus.foundation.errors import suggest
from ferrybus.foundation.xml import Element
from ferrybus.processing_steps.base import StepError
from ferrybus.processing_steps.xslt_engine.vocabulary import FUNCTIONS
from ferrybus.processing_steps.xslt_engine.xpath import (
    first_relative_name,
    numeric_operands,
    split_at_names,
    uses_in,
)

_ONLY_IN_XSLT = {
    "current", "document", "element-available", "format-number", "function-available", "generate-id", "key",
    "system-property", "unparsed-entity-uri",
}  # fmt: skip
_FUNCTIONS = {name: arguments for name, arguments in FUNCTIONS.items() if name not in _ONLY_IN_XSLT}
_ANYWHERE = re.compile(r"//\s*\Z")
_NUMBER = re.compile(r"[ \t\r\n]*-?([0-9]+\.?[0-9]*|\.[0-9]+)[ \t\r\n]*")
_TEXT_OF = etree.XPath("string()")


def check_xpath(expression: str, namespaces: dict[str, str]) -> None:
    """Raises ValueError. libxml2 would notice most of these mistakes only in a file that leads to them."""
    uses = uses_in(expression)
    if uses.variables:
        raise ValueError(f"there is no variable ${uses.variables[0]} here. Write its value.")
    for call in uses.calls:
        if call.name not in _FUNCTIONS:
            raise ValueError(f"{call.name}() is not in XPath 1.0. {suggest(call.name, sorted(_FUNCTIONS))}")
        if len(call.arguments) not in _FUNCTIONS[call.name]:
            raise ValueError(f"{call.name}() has the wrong number of arguments.")
    for prefix, _, local in (name.partition(":") for name in uses.names):
        if local and prefix != "xml" and prefix not in namespaces:
            raise ValueError(
                f"the prefix '{prefix}' is not defined. Remove it, as '{local}' alone matches in any namespace, "
                "or define it under 'namespaces'."
            )
    try:
        etree.XPath(expression)
        evaluate(expression, namespaces, etree.Element("empty"))
    except (etree.XPathError, StepError):
        raise ValueError("this is not an XPath 1.0 expression, such as //Order/Id.") from None
    if name := first_relative_name(expression):
        raise ValueError(
            f"say where '{name}' is: start its path with / for the top, or with // for anywhere."
        )


def evaluate(expression: str, namespaces: dict[str, str], root: Element, extensions: Any = None) -> Any:
    pieces, namespaces = list(split_at_names(expression)), dict(namespaces)
    for place in range(1, len(pieces), 2):
        name = pieces[place]
        # libxml2 tests a whole name many times as fast as a local one, which counts in a search of the whole tree.
        tags = (
            {each.tag for each in root.iter(f"{{*}}{name}")} if _ANYWHERE.search(pieces[place - 1]) else None
        )
        if tags is None or len(tags) > 1:
            pieces[place] = f"*[local-name()='{name}']"
        elif tags and (namespace := str(tags.pop())[1:].rpartition("}")[0]):
            namespaces[f"ferrybus-{place}"], pieces[place] = namespace, f"ferrybus-{place}:{name}"
    try:
        return root.getroottree().xpath("".join(pieces), namespaces=namespaces, extensions=extensions)
    except etree.XPathError as error:
        raise StepError(f"the XPath {expression} cannot be evaluated: {error}.") from None


def why_not_comparable(expression: str, namespaces: dict[str, str], root: Element) -> str:
    """To XPath, a missing amount or one such as `1,500.00` is neither above a limit nor below it.

    So each operand is passed through a function that notes such a case. Empty if there is none.
    """
    spans, met = numeric_operands(expression), []

    def note(_: object, operand: Any, index: float) -> Any:
        met.append("")
        text = expression[slice(*spans[int(index)])].strip()
        if operand == []:
            met.append(f"the file has no {text}")
        elif not all(map(_is_number, operand if isinstance(operand, list) else [operand])):
            met.append(f"{text} is not a plain number")
        return operand

    marks = [(start, 1, "operand(") for start, _ in spans]
    marks += [(end, 0, f", {index})") for index, (_, end) in enumerate(spans)]
    watched = expression
    for at, _, text in sorted(marks, reverse=True):
        watched = f"{watched[:at]} {text} {watched[at:]}"
    if not spans:
        return ""
    evaluate(f"boolean({watched})", namespaces, root, {(None, "operand"): note})
    return next(filter(None, met), "" if met else "the file has nothing that the XPath compares")


def _is_number(item: Any) -> bool:
    if isinstance(item, float | bool):
        return not math.isnan(item)
    return bool(_NUMBER.fullmatch(str(_TEXT_OF(item) if isinstance(item, Element) else item)))


def texts_at(expression: str, namespaces: dict[str, str], root: Element) -> Iterator[str]:
    found = evaluate(expression, namespaces, root)
    for each in found if isinstance(found, list) else [found]:
        if isinstance(each, bool):
            yield str(each).lower()
        elif isinstance(each, float):
            if math.isfinite(each):  # the last digits of a sum are noise
                yield f"{Decimal(f'{each + 0:.15g}'):f}"
        elif isinstance(each, tuple):  # a namespace, with its prefix
            yield each[1]
        else:
            yield str(_TEXT_OF(each) if isinstance(each, Element) else each)
