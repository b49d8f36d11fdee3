"""Macros in a URL, a header or a form. What they give is always text, and never syntax."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Annotated
from urllib.parse import quote, unquote, urlsplit

from pydantic import PlainValidator, TypeAdapter

from ferrybus.endpoints.errors import EndpointError, Rejected
from ferrybus.endpoints.proxy import HostName, host_and_port
from ferrybus.foundation.connection_data import pieces_of
from ferrybus.foundation.macros import ANY_MACRO, PLAIN_PERCENT, MacroValues, check_macros, expand
from ferrybus.foundation.program_settings import holds_reference, pattern_or_secret
from ferrybus.foundation.references import Resolved
from ferrybus.foundation.secrets import Secret

Text = Annotated[
    Secret | str, PlainValidator(partial(pattern_or_secret, macro=ANY_MACRO), json_schema_input_type=str)
]
"""It may hold macros, or else be a secret."""

_ESCAPE = "%[0-9A-Fa-f]{2}"
_TOKEN = re.compile(f"{ANY_MACRO.pattern}|{_ESCAPE}|{PLAIN_PERCENT}")
_TOKEN_OR_CHARACTER = re.compile(f"{_TOKEN.pattern}|.")
_SIGNS_OF_A_URL = "/?:@!$&'()*+,;=[]"
_PLAIN_IN_A_HEADER = "".join(char for char in map(chr, range(32, 127)) if char not in '%"\\')
_WHOLE_URL = "write a whole URL, such as https://erp.example/orders."


def escaped(text: str, safe: str = "") -> str:
    return quote(text, safe, errors="surrogateescape")


class Url(str):
    """In ASCII, but for its macros. No message quotes it, since it may hold a token."""

    __slots__ = ("hidden", "origin", "shown")
    origin: str
    shown: str
    """For the log: without the query, and without what came from a variable or a file."""
    hidden: list[str]
    """The parts that are not shown."""

    @classmethod
    def parse(cls, given: object) -> "Url":
        if isinstance(given, Url):
            return given
        if not isinstance(given, str):
            raise ValueError(_WHOLE_URL)
        if "{ECP:" in given:
            raise ValueError("{ECP:key} must be a whole value. Put it under 'query' or 'headers'.")
        origin, rest = split_url(given.strip())
        for data in pieces_of(given)[1::2]:
            if ANY_MACRO.search(data):
                raise ValueError("a connection's data holds a macro. Write the macro in 'url' itself.")
        rest = _TOKEN_OR_CHARACTER.sub(_checked, rest)
        url = cls(origin + rest)
        path, _, query = rest.partition("?")
        parts = [each.split("=", 1)[-1] for each in query.split("&")]
        if isinstance(given, Resolved) and holds_reference(given):
            written = re.sub(r"\$\{[^}]*\}", "\0", given.written).partition("?")[0].split("/")
            parts += (
                unwritten := [
                    each for each in path.split("/") if each and unquote(each) not in map(unquote, written)
                ]
            )
            path = "/".join("..." if each in unwritten else each for each in path.split("/"))
        url.origin, url.shown, url.hidden = origin, origin + path, [each for each in parts if each]
        return url


def split_url(text: str) -> tuple[str, str]:
    """The origin in its one spelling, and the path with the query. Raises ValueError."""
    try:
        url = urlsplit(text)
        host, port = TypeAdapter(HostName).validate_python(url.hostname), url.port
    except ValueError:
        raise ValueError(f"{_WHOLE_URL} Macros work only after the host and the port.") from None
    if url.scheme not in ("https", "http") or port == 0 or not text.isprintable():
        raise ValueError(_WHOLE_URL)
    if "@" in url.netloc:
        raise ValueError("a URL cannot hold a login. Use 'user' and 'password'.")
    if url.fragment:
        raise ValueError("what follows # would never be sent. Remove it, or write %23 for #.")
    usual = 443 if url.scheme == "https" else 80
    place = host_and_port(host, port or usual).removesuffix(f":{usual}")
    return f"{url.scheme}://{place}", (url.path or "/") + (url.query and f"?{url.query}")


def _checked(found: re.Match[str]) -> str:
    if found[0] == "%":
        raise ValueError("a % begins neither a macro nor an escape. Check the macro, or write %25 for %.")
    if ANY_MACRO.fullmatch(found[0]):
        return check_macros(found[0])
    return found[0] if found[0].startswith("%") else escaped(found[0], _SIGNS_OF_A_URL)


def macros_of(patterns: Iterable[object]) -> list[str]:
    texts = (each for each in patterns if isinstance(each, str))
    return [token for each in texts for token in _TOKEN.findall(each) if ANY_MACRO.fullmatch(token)]


def look_up(macros: Iterable[str], values: MacroValues) -> dict[str, str]:
    return {each: expand(each, values) for each in macros}


class Filling:
    """What the macros give for one file."""

    def __init__(self, texts: Mapping[str, str], name: str = "") -> None:
        self._texts, self._name = texts, name

    def text(self, pattern: Secret | str, escape: Callable[[str], str] = str) -> str:
        return pattern.reveal() if isinstance(pattern, Secret) else self._filled(pattern, escape)

    def header(self, pattern: Secret | str) -> str:
        return self.text(pattern, partial(escaped, safe=_PLAIN_IN_A_HEADER)).strip()

    def url(self, url: Url, query: Mapping[str, Secret | str]) -> str:
        path, _, own = url.removeprefix(url.origin).partition("?")
        pairs = [f"{escaped(key)}={escaped(self.text(each))}" for key, each in query.items()]
        whole = "&".join(filter(None, [self._filled(own, escaped), *pairs]))
        segments = re.findall(f"/((?:{_TOKEN.pattern}|[^/])*)", path)
        return url.origin + "".join(f"/{self._segment(each)}" for each in segments) + (whole and f"?{whole}")

    def _segment(self, pattern: str) -> str:
        segment = self._filled(pattern, escaped, is_path=True).replace("*", escaped(self._name) or "*")
        # Servers undo escapes before they resolve dots.
        if segment != pattern and (not segment or {".", ".."} & {*re.split(r"[/\\;]", unquote(segment))}):
            raise Rejected(
                f"{pattern} is '{unquote(segment)}' for this file, which would lead to another URL."
            )
        return segment

    def _filled(self, pattern: str, escape: Callable[[str], str], *, is_path: bool = False) -> str:
        def fill(found: re.Match[str]) -> str:
            if not ANY_MACRO.fullmatch(found[0]):
                return found[0].replace(PLAIN_PERCENT, "%")
            if found[0] not in self._texts:
                raise EndpointError(f"{found[0]} was added to the settings after this file was first sent.")
            # The user has written the slashes of %Date:yyyy/MM%.
            parts = self._texts[found[0]].split("/", found[0].count("/") if is_path else 0)
            return "/".join(map(escape, parts))

        return _TOKEN.sub(fill, pattern)
