"""A filter as an FTS5 query. The query may match more events than the filter takes, but never fewer."""

from collections.abc import Iterable
from itertools import islice

from ferrybus.bus.filters import values
from ferrybus.bus.filters.narrowing import comparison, field_of, header_of
from ferrybus.bus.filters.terms import Term
from ferrybus.console.event_index import trigrams
from ferrybus.console.event_index.file import Vocabulary
from ferrybus.console.event_index.trigrams import EDGE, alphabet_of, raw, spell

ANYTHING, _NOTHING = "", "nil"  # no alphabet has those letters

_CASES = {
    **dict.fromkeys(("tolower", "tolowerinvariant"), values.lower),
    **dict.fromkeys(("toupper", "toupperinvariant"), values.upper),
}
_EDGES = {  # before the text, and after it
    "contains": (b"", b""),
    "startswith": (EDGE, b""),
    "endswith": (b"", EDGE),
    **dict.fromkeys(("=", "equals"), (EDGE, EDGE)),
}
_DEEPEST = 12  # FTS5's parser has a small stack
_LONGEST = 5000  # characters of a query. Each trigram costs a look-up and some memory.
_LONGEST_PHRASE = 500
_MOST_TRIGRAMS = 64  # that stand in for a shorter text


def query_for(term: Term, known: Vocabulary, depth: int = 0) -> str:
    """Times such as DateTime.Now are those of this moment."""
    if term.fields and term.fields <= trigrams.KIND_FIELDS:
        kinds = (each for each in known.kinds() if term.evaluate(trigrams.example_of(each)))
        return _any_of(map(trigrams.kind_trigram, kinds))
    if term.key in ("and", "or") and depth < _DEEPEST:
        queries = (query_for(part, known, depth + 1) for part in term.parts)
        return _all_of(queries) if term.key == "and" else _any_of(queries)
    if term.key == "in":
        return _any_of(_of_text("=", term.parts[0], each.value, known) for each in term.parts[1:])
    if not (compared := comparison(term)):
        return ANYTHING
    key, subject, value = compared
    if key == "containskey":
        return spell(alphabet_of(value), EDGE * 3)
    if field_of(subject) == "TimeGenerated" and key in ("<", "<=", ">", ">="):
        return _any_of(trigrams.periods_from(value, backwards=key.startswith("<")))
    return _of_text(key, subject, value, known)


def _of_text(key: str, subject: Term, text: object, known: Vocabulary) -> str:
    if key not in _EDGES or not isinstance(text, str) or not text:  # an empty one also matches what is absent
        return ANYTHING
    if key == "=" and (owner := header_of(subject)) in trigrams.OWNER_HEADERS:
        return trigrams.owner_trigram(owner, text)
    if subject.key in _CASES:
        if _CASES[subject.key](text) != text:
            return _NOTHING  # such as ToLower().Contains("A")
        subject, text = subject.parts[0], trigrams.fold(text)
    if (header := header_of(subject)) is None and field_of(subject) != "Message":
        return ANYTHING
    spelt = spell(trigrams.MESSAGE if header is None else alphabet_of(header), raw(text).join(_EDGES[key]))
    if len(spelt) < 3:
        found = list(islice(known.trigrams(spelt), _MOST_TRIGRAMS))
        return _any_of(found) if len(found) < _MOST_TRIGRAMS else ANYTHING  # then it is common anyway
    return spelt[:_LONGEST_PHRASE]


def _all_of(queries: Iterable[str]) -> str:
    joined = ""
    for each in filter(None, queries):
        if len(joined) + len(each) <= _LONGEST:
            joined += f" AND {each}"
    return joined and f"({joined.removeprefix(' AND ')})"


def _any_of(queries: Iterable[str]) -> str:
    joined = " OR ".join(choices := list(queries)) or _NOTHING
    return ANYTHING if ANYTHING in choices or len(joined) > _LONGEST else f"({joined})"
