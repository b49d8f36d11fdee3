"""The order of xsl:sort with `lang` or `case-order`.

libxslt needs the language's locale on the machine and ignores case-order, and Saxon's free edition knows only
English. Both then sort wrongly without a word. Texts are compared as in Unicode's collation algorithm: by their
letters, then by accents, then by case.
"""

import re
import unicodedata
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from ferrybus.foundation.xml import Element
from ferrybus.processing_steps.xslt_engine.sheet import XSL, refusal

# Where an alphabet has letters of its own. After < comes a new letter, and after ; a variant of the one before.
_ALPHABETS = {
    "": "",
    **dict.fromkeys(("de", "en", "fr", "it", "nl", "pt", "ru"), ""),
    **dict.fromkeys(("fi", "sv"), "y;ü z<å<ä;æ<ö;ø"),
    **dict.fromkeys(("da", "nb", "nn", "no"), "y;ü z<æ;ä<ø;ö<å;aa"),
    "cs": "c<č h<ch r<ř s<š z<ž",
    "es": "n<ñ",
    "et": "s<š<z<ž w<õ<ä<ö<ü",
    "pl": "a<ą c<ć e<ę l<ł n<ń o<ó s<ś z<ź<ż",
    "ro": "a<ă<â i<î s<ș;ş t<ț;ţ",
    "sk": "a<ä c<č h<ch o<ô r<ř s<š z<ž",
    "sl": "c<č<ć d<đ s<š z<ž",
}
_EVERYWHERE = "\u0438<\u0439"  # the Cyrillic short i, which would else pass for an i with an accent
_STROKE, _LIGATURE = "\u0338", "\u036f"
_SPELT_OUT = str.maketrans(
    {"ß": f"s{_LIGATURE}s", "æ": f"a{_LIGATURE}e", "œ": f"o{_LIGATURE}e", "ð": f"d{_LIGATURE}"}
    | {letter: base + _STROKE for letter, base in zip("øłđ", "old", strict=True)}
)
_SIGNS = "\t\n\r _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$"
_ACCENTS = "\u0301\u0300\u0306\u0302\u030c\u030a\u0308\u030b\u0303\u0307\u0338\u0327\u0328\u0304"
_IN_RULES = (
    range(0x20, 0x7F),
    range(0xA1, 0x180),
    range(0x218, 0x21C),
    range(0x386, 0x3CF),
    range(0x400, 0x460),
)


class _Weights(NamedTuple):
    letters: str
    accents: str
    case: str


class Collation:
    """Raises ValueError for a language whose order is not known."""

    def __init__(self, lang: str, case_order: str) -> None:
        language = re.split("[-_]", lang.strip().lower())[0]
        if language not in _ALPHABETS:
            known = ", ".join(sorted(filter(None, _ALPHABETS)))
            raise ValueError(f"xsl:sort cannot sort in the language '{lang}'. Use one of {known}.")
        if case_order not in ("", "upper-first", "lower-first"):
            raise ValueError(f"'{case_order}' is no case-order. Use upper-first or lower-first.")
        self._is_upper_first = case_order == "upper-first" or (language, case_order) == ("da", "")
        self._is_cyrillic_first = language == "ru"
        self._own: dict[str, tuple[str, str]] = {}
        for chain in f"{_ALPHABETS[language]} {_EVERYWHERE}".split():
            for rank, variants in enumerate(chain.split("<")):
                for variant, letter in enumerate(variants.split(";")):
                    self._own[letter] = (
                        f"{self._kind(chain[0])}{chain[0]}{rank}",
                        "0" + chr(0x400 + variant) * bool(variant),
                    )
        self._pairs = [letter for letter in self._own if len(letter) > 1]
        self._units = re.compile("|".join([*self._pairs, "."]), re.S | re.I)
        self._weights = lru_cache(4096)(self._weigh)

    def key(self, text: str) -> str:
        """A text whose order by code points is the order of `text`."""
        units = map(self._weights, self._units.findall(unicodedata.normalize("NFC", text)))
        return "\t".join(map("".join, zip(*units, strict=True)))

    def as_java_rules(self) -> str:
        """For Saxon: the same order of Latin, Greek and Cyrillic letters. Other characters come after them."""
        chars = (chr(code) for codes in _IN_RULES for code in codes)
        units = {each for each in chars if each.isprintable() and unicodedata.is_normalized("NFKC", each)}
        units |= {form for pair in self._pairs for form in (pair, pair.title(), pair.upper())}
        spelt_out = sorted((each for each in units if len(self._weights(each).letters) > 3), key=self.key)
        ordered = sorted(units - {*spelt_out}, key=lambda each: (self.key(each), each))
        rules = [f"<'{ordered[0]}'"]
        for previous, unit in pairwise(ordered):
            before, own = self._weights(previous), self._weights(unit)
            sign = "<" if before.letters != own.letters else ";" if before.accents != own.accents else ","
            rules.append(f"{sign}{unit}" if unit.isalpha() else f"{sign}'{unit}'")
        rules += (f"&{self._weights(each).letters[1::3]};{each}" for each in spelt_out if each in "ßæÆœŒ")
        return "".join(rules)

    def _weigh(self, unit: str) -> _Weights:
        case = str(int((unit != unit.lower()) != self._is_upper_first))
        if own := self._own.get(unit.lower()):
            return _Weights(*own, case)
        letters = accents = ""
        for char in unicodedata.normalize("NFKD", unit).lower().translate(_SPELT_OUT):
            if unicodedata.combining(char):
                accents += chr(0x100 + _ACCENTS.index(char)) if char in _ACCENTS else char
            elif char in _SIGNS:
                letters, accents = f"{letters}1{chr(0x21 + _SIGNS.index(char))}0", f"{accents}0"
            else:
                letters, accents = f"{letters}{self._kind(char)}{char}0", f"{accents}0"
        return _Weights(letters, accents, case)

    def _kind(self, char: str) -> int:
        """Signs come first, then digits, then letters."""
        if char.isalpha():
            return 3 if self._is_cyrillic_first and "CYRILLIC" in unicodedata.name(char, "") else 4
        return 2 if char.isdigit() else 1


collation_for = lru_cache(Collation)


def is_collated(sort: Element) -> bool:
    """Whether an element of a sheet is an xsl:sort whose order is ours to give."""
    is_asked = "lang" in sort.attrib or "case-order" in sort.attrib
    return (
        sort.tag == f"{XSL}sort"
        and is_asked
        and sort.get("data-type") != "number"
        and not sort.get("collation")
    )


def written_collation(sort: Element) -> Collation | None:
    """None if the sheet computes the language or the case order."""
    lang, case_order = sort.get("lang", ""), sort.get("case-order", "").strip()
    try:
        return None if "{" in lang + case_order else collation_for(lang, case_order)
    except ValueError as error:
        raise refusal(sort, str(error)) from None
