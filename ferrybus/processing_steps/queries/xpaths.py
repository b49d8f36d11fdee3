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
_SUM = re.compile(r"(?<![\w.-])sum\s*\(\Z")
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
    if not (spans := numeric_operands(expression)):
        return ""
    met: dict[str, None] = {}

    def note(_: object, operand: Any, index: float) -> Any:
        start, end = spans[int(index)]
        items, text = operand if isinstance(operand, list) else [operand], expression[start:end].strip()
        numbers = list(map(_as_number, items))
        if any(map(math.isnan, numbers)):
            met[f"{text} is not a plain number"] = None
        met["" if items else f"the file has no {text}"] = None
        if _SUM.search(expression, 0, start):
            return sum(numbers)
        if len(items) < 2:
            return operand
        # These compare as all of them would, and lxml needs quadratic time to take a node-set back.
        return [items[0], *(items[pick(range(len(items)), key=numbers.__getitem__)] for pick in (min, max))]

    marks = [(start, 1, "operand(") for start, _ in spans]
    marks += [(end, 0, f", {index})") for index, (_, end) in enumerate(spans)]
    watched = expression
    for at, _, text in sorted(marks, reverse=True):
        watched = f"{_SUM.sub('number(', watched[:at])} {text} {watched[at:]}"  # as `note` does the adding
    evaluate(f"boolean({watched})", namespaces, root, {(None, "operand"): note})
    return next(filter(None, met), "" if met else "the file has nothing that the XPath compares")


def _as_number(item: Any) -> float:
    if isinstance(item, float | bool):
        return float(item)
    if isinstance(item, Element):
        item = _TEXT_OF(item) if len(item) else item.text or ""
    return float(item) if _NUMBER.fullmatch(str(item)) else math.nan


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
