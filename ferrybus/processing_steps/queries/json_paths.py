"""JMESPath over JSON whose numbers keep their spelling. Importing this loads jmespath."""

import json
import re
from collections.abc import Iterator
from typing import Any, Self

import jmespath
from jmespath.exceptions import JMESPathError

from ferrybus.foundation.text import printable
from ferrybus.processing_steps.base import BadContent, StepError

_SPACE = re.compile(r"\s*")


class _Number(float):
    """It compares as a number, and is written as it was: 10.50 is not 10.5."""

    __slots__ = ("text",)
    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number


class _Repeated(tuple[Any, ...]):
    """What one object has under the same key several times."""


def _as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(plain := dict(pairs)) < len(pairs):
        by_key: dict[str, list[Any]] = {}
        for key, each in pairs:
            by_key.setdefault(key, []).append(each)
        plain |= {key: _Repeated(some) for key, some in by_key.items() if len(some) > 1}
    return plain


def parse_json(text: str) -> list[Any]:
    decoder, documents, end = json.JSONDecoder(parse_float=_Number, object_pairs_hook=_as_object), [], 0
    try:
        while (space := _SPACE.match(text, end)) and space.end() < len(text):
            document, end = decoder.raw_decode(text, space.end())
            documents.append(document)
    except json.JSONDecodeError as error:
        problem = f"line {error.lineno}, column {error.colno}: {error.msg.removesuffix(' at')}"
        raise BadContent(f"it is not valid JSON: {problem}.") from None
    except (RecursionError, ValueError):
        raise StepError("its JSON is nested too deeply, or has a number of thousands of digits.") from None
    return documents


def check_path(path: str) -> None:
    try:
        jmespath.search(_as_jmespath(path), {})
    except JMESPathError as error:
        if not isinstance(error, jmespath.exceptions.JMESPathTypeError):  # that depends on the file
            raise ValueError(
                "this is not a JMESPath expression, such as order.id or lines[0].sku. "
                'A key with other signs than letters, digits and _ needs double quotes: order."line-no".'
            ) from None


def _as_jmespath(path: str) -> str:
    """JSONPath is the same for plain paths, but for its start."""
    return re.sub(r"\A\$\.?", "", path)


def texts_at(path: str, document: Any) -> Iterator[str]:
    try:
        found = jmespath.search(_as_jmespath(path), document)
    except (JMESPathError, TypeError) as error:
        # Its own message would quote the content.
        kind = getattr(error, "function_name", None)
        problem = f"{kind}() cannot work on what it is given" if kind else "it compares text with a number"
        raise StepError(f"'{printable(path)}' fails on this file: {problem}.") from None
    return _texts_in(found, path)


def _texts_in(found: Any, path: str) -> Iterator[str]:
    if isinstance(found, list | _Repeated):
        for each in found:
            yield from _texts_in(each, path)
    elif isinstance(found, dict):
        raise StepError(f"'{printable(path)}' leads to an object. Add the key that you want from it.")
    elif isinstance(found, str):
        yield found
    elif found is not None:
        yield found.text if isinstance(found, _Number) else json.dumps(found)
