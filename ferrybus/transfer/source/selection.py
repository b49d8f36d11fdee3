"""Which names a source takes."""

import fnmatch
import re
from collections.abc import Callable, Sequence
from glob import escape as escape_glob

from ferrybus.foundation.globs import ANY_CASE, any_of, check_glob, composed
from ferrybus.foundation.macros import RUN_MACROS, MacroValues, as_text, check_macros, expand
from ferrybus.foundation.names import OWN_PREFIX

_REGEX_PREFIX = "<regex>"
# Names that editors, browsers and upload tools give to files they have not finished.
_TEMPORARY_ENDINGS = (".tmp", ".temp", ".part", ".partial", ".filepart", ".crdownload", "~")
_HIDDEN_BEGINNINGS = (".", "~$")

Selector = Callable[[str], bool]


def is_temporary(name: str) -> bool:
    """Whether a source leaves that name alone, unless its `match` spells it out."""
    return name.startswith(_HIDDEN_BEGINNINGS) or name.lower().endswith(_TEMPORARY_ENDINGS)


def check_mask(mask: str) -> str:
    if not mask:
        raise ValueError("this is empty. Give it a value.")
    try:
        re.compile(mask_regex(mask))
    except (re.error, OverflowError, RecursionError) as error:
        cause = getattr(error, "msg", error)
        raise ValueError(f"this is not a valid mask: {cause}. For plain wildcards use 'match'.") from None
    return check_macros(mask, RUN_MACROS)


def mask_regex(mask: str) -> str:
    """A regular expression to `search` names with."""
    if mask.startswith(_REGEX_PREFIX):
        regex = re.sub(r"\A\(\?-i\)(.*)", r"(?-i:\1)", mask.removeprefix(_REGEX_PREFIX))  # .NET's spellings
        return re.sub(r"\(\?<(?=\w)", "(?P<", regex).replace(r"\z", r"\Z")
    wildcards = {".": r"\.", "*": ".*", "?": ".+", "(?i)": ""}
    # An escape such as \., a class such as [.-] and a group such as (?!x) already say what they mean.
    signs = r"\\.|\[[^\]]+\]|\(\?(?:[:=!]|<[=!]|i\))|[.*?]"
    regex = re.sub(signs, lambda found: wildcards.get(found[0], found[0]), mask)
    return rf"\A(?:{regex})\Z"


def check_exclusion(glob: str) -> str:
    if glob.startswith("!"):
        raise ValueError("this already leaves the names out. Remove the '!'.")
    check_glob(f"!{glob}")
    return glob


def selector(globs: Sequence[str] | None, mask: str | None, values: MacroValues) -> Selector:
    """A glob that starts with `!` leaves names out, wherever it stands in the list."""
    left_out = excluder([glob[1:] for glob in globs or () if glob.startswith("!")], values)
    if mask is None:
        wanted = [glob for glob in globs or () if not glob.startswith("!")] or ["*"]
        tests = [_glob_selector(composed(expand(glob, values, escape_glob))) for glob in wanted]
    else:
        tests = [_mask_selector(composed(expand(mask, values, re.escape)), composed(expand(mask, values)))]
    return lambda name: (
        not name.startswith(OWN_PREFIX) and any(test(composed(name)) for test in tests) and not left_out(name)
    )


def excluder(globs: Sequence[str], values: MacroValues) -> Selector:
    return any_of([expand(glob.strip(), values, escape_glob) for glob in globs])


def _mask_selector(mask: str, as_name: str) -> Selector:
    regex = re.compile(mask_regex(mask), ANY_CASE)
    return lambda name: name.lower() == as_name.lower() or regex.search(name) is not None


def _glob_selector(glob: str) -> Selector:
    """Hidden and temporary names are taken only by a glob that spells out what makes them so."""
    regex = re.compile(fnmatch.translate(glob), ANY_CASE)
    beginnings = tuple(text for text in _HIDDEN_BEGINNINGS if not glob.startswith(text))
    endings = tuple(text for text in _TEMPORARY_ENDINGS if not glob.lower().endswith(text))
    return lambda name: (
        (name == glob or regex.match(name) is not None)
        and not name.startswith(beginnings)
        and not name.lower().endswith(endings)
    )


def marker_selector(pattern: str) -> Selector:
    """Tells markers from the files that they release, even when that file is not there."""
    literal_parts = re.split(r"(?i)(?:%SourceFile(?:Name|Extension)%|\*)+", pattern)
    regex = re.compile(".*".join(re.escape(as_text(part)) for part in literal_parts), ANY_CASE)
    return lambda name: regex.fullmatch(name) is not None
