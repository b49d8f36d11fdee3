"""HTML from users' templates: keeping event text out of its tags, and reading it as plain text."""

import re
from html.parser import HTMLParser

from ferrybus.foundation.errors import FerrybusError

_LIQUID = r"(?>\{\{.*?\}\}|\{%.*?%\})"
_QUOTED = rf""""(?:{_LIQUID}|[^"])*+"|'(?:{_LIQUID}|[^'])*+'"""
_TAG = re.compile(rf"{_LIQUID}|(<[a-zA-Z](?:{_LIQUID}|{_QUOTED}|[^<>])*+>)", re.DOTALL)
_BARE_VALUE = re.compile(rf"""{_LIQUID}|{_QUOTED}|=\s*((?:{_LIQUID}|[^\s"'>])++)(?=[\s>])""", re.DOTALL)
_SCRIPT_URL = re.compile(r"(?:javascript|vbscript|data):", re.IGNORECASE)
_URL_ATTRIBUTES = {"href", "src", "action", "background"}
_BLOCKS = {"br", "div", "h1", "h2", "h3", "h4", "hr", "li", "p", "pre", "table", "tr"}
_WRITES_TAGS = {"newline_to_br": " <br>", "tablerow": " <tr class><td>"}
_UNSEEN = {"script", "style", "title"}


def quote_attributes(template: str) -> str:
    """Escaping does not protect `title={{ message }}`, where a space would begin another attribute."""

    def quoted(found: re.Match[str]) -> str:
        return f'="{found[1]}"' if "{{" in (found[1] or "") else found[0]

    return _TAG.sub(lambda found: _BARE_VALUE.sub(quoted, found[1]) if found[1] else found[0], template)


def as_text(html: str, template: str) -> str:
    """Raises FerrybusError if it has a tag, an attribute or a script's URL that the template did not write."""
    template = template.lower()
    reader = _Reader(template + "".join(tags for word, tags in _WRITES_TAGS.items() if word in template))
    reader.feed(html.replace("<![", "<!-["))  # a comment to a browser, but the parser may crash on it
    reader.close()
    lines = [line.strip() for line in "".join(reader.text).splitlines()]
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip() + "\n"


class _Reader(HTMLParser):
    def __init__(self, template: str) -> None:
        super().__init__()
        self.text: list[str] = []
        self._template = template
        self._words = set(re.findall(r"[\w:-]+", template))
        self._tags = set(re.findall(r"<([\w:-]+)", template))
        self._inside = ""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        # Stray punctuation in a tag reads as an attribute, but means nothing.
        names = {name for name, _ in attrs if re.fullmatch(r"[\w:-]+", name)}
        urls = [re.sub(r"[\0- ]", "", value or "") for name, value in attrs if name in _URL_ATTRIBUTES]
        scripts = [url for url in urls if _SCRIPT_URL.match(url) and url.lower()[:40] not in self._template]
        if tag not in self._tags or names - self._words or scripts:
            raise FerrybusError("it lets an event's text become markup. Use such text only between tags.")
        self._inside = tag
        self.text.append("\n" if tag in _BLOCKS else "  " if tag in ("td", "th") else "")

    def handle_endtag(self, tag: str) -> None:
        self._inside = ""
        self.text.append("\n" if tag in _BLOCKS - {"br", "tr", "li"} else "")

    def handle_data(self, data: str) -> None:
        if self._inside not in _UNSEEN:
            is_laid_out = self._inside == "pre" or not self._tags
            self.text.append(data if is_laid_out else re.sub(r"\s+", " ", data))
