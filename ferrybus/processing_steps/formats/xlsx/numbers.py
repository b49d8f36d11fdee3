"""A cell's number as text. Its format may add zeros, but never rounds, and no locale plays a part."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from decimal import Context, Decimal
from functools import lru_cache, partial

Renderer = Callable[[str], str]
"""Takes the number as the file spells it. Raises ValueError or ArithmeticError if it is none."""

# Those of ECMA-376, part 1, 18.8.30, reduced to what matters here. 27 to 36 and 50 to 81 are East Asian and Thai.
BUILT_IN_FORMATS = {
    str(number): code
    for code, numbers in {
        "0.00": (2, 4, 7, 8, 39, 40, 43, 44),
        "0%": (9,),
        "0.00%": (10,),
        "ymd": (*range(14, 18), *range(27, 32), 34, 35, 36, *range(50, 59), 71, 72, 73, 74, 81),
        "h:mm": (*range(18, 22), 32, 33, 45, 47, 75, 76, 78, 80),
        "ymd h:mm": (22, 77),
        "[h]:mm": (46, 79),
    }.items()
    for number in numbers
}

_EXCEL_DIGITS = Context(prec=15, Emax=308, Emin=-324)  # more are the noise of binary fractions
_MILLIONTH, _NOISE = Decimal("1e-6"), Decimal("1e-10")
_PLAIN = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]*[1-9])?")
_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[(?!(?:h+|m+|s+)\])[^\]]*\]|general')
# Programs leave units unquoted, as in 0.00 USD. So beside a digit's place, one letter does not make a date.
_DATE = re.compile(r"yy|dd|h:m|ss|\[|\A(?!.*[0#?]).*(?:[ymdhsq]|ww|nn|aaa|ge)")
_MASK = re.compile(r"[0# ()+/-]*0[0# ()+/-]*")
_DAY = 86_400_000  # milliseconds


def renderer(code: str, is_1904: bool) -> Renderer:
    if zeros := re.match(r'"(0+)"|\\(0)', code):  # as for telephones
        rest = renderer(code[zeros.end() :][:255], is_1904)
        return lambda raw: "-" * raw.startswith("-") + (zeros[1] or zeros[2]) + rest(raw.removeprefix("-"))
    bare = _LITERAL.sub("", code.lower()).split(";")[0]
    if re.search("e[-+][0#]", bare):  # its zeros are those of the mantissa
        return _plain
    if _DATE.search(bare):
        has_time = bool(re.search("[hs]", bare))
        if "[" in bare or (has_time and not re.search("[yd]", bare)):
            return partial(_time, "[" in bare, is_1904)
        return lru_cache(4096)(partial(_date, has_time, is_1904))
    # Such as 00000-0000 for a postcode.
    mask = re.sub(r'\[[^\]]*\]|["\\]', "", code.split(";")[0])
    if "[" not in code.replace("[$", "") and _MASK.fullmatch(mask) and re.search("0[^0#]+0|0.*#", mask):
        return partial(_masked, mask)
    if "[<" in code or "[>" in code:
        return partial(_conditional, code, is_1904)
    whole, _, fraction = bare.partition(".")
    if "/" in bare:
        whole = ""
    digits, decimals = whole.count("0"), fraction.count("0")
    if "%" in bare:
        return lambda raw: _padded(digits, decimals, str(Decimal(_plain(raw)).scaleb(2))) + "%"
    return partial(_padded, digits, decimals) if digits > 1 or decimals else _plain


def without_noise(raw: str) -> str:
    """For a formula's result. Subtraction enlarges the noise of binary fractions: 10.1-10 is 0.0999999999999996."""
    if len(raw) < 15:
        return raw
    number = Decimal(_plain(raw))
    near = number.quantize(_MILLIONTH) if abs(number) < 10**9 else number
    return str(near) if abs(number - near) < _NOISE and (near or abs(number) < _NOISE / 1000) else raw


def _plain(raw: str) -> str:
    # A long whole number was written by a program, not by Excel, and every digit of it is meant.
    if _PLAIN.fullmatch(raw) and (len(raw) <= 16 or "." not in raw):
        return raw
    number = _EXCEL_DIGITS.create_decimal(raw.strip())
    if not number.is_finite():
        raise ValueError(raw)
    return format(_EXCEL_DIGITS.normalize(number) + 0, "f")


def _padded(digits: int, decimals: int, raw: str) -> str:
    whole, _, fraction = _plain(raw).partition(".")
    whole = whole.zfill(digits + whole.startswith("-"))
    return f"{whole}.{fraction.ljust(decimals, '0')}" if fraction or decimals else whole


def _masked(mask: str, raw: str) -> str:
    digits = _plain(raw)
    if not digits.isdigit():
        return digits
    text, first = "", re.split("[0#]", mask)[0]
    for char in reversed(mask.removeprefix(first)):
        if char in "0#":
            char, digits = digits[-1:] or char.strip("#"), digits[:-1]
        text = char + text
    return (first + digits + text).strip()


def _conditional(code: str, is_1904: bool, raw: str) -> str:
    """Excel's own formats for postcodes and telephones choose a section by the number's size."""
    number = Decimal(_plain(raw))
    for section in code.split(";"):
        test = re.search(r"\[([<>]=?|=|<>)(-?[0-9.]+)\]", section)
        if test is None or "=><"[int(number.compare(Decimal(test[2])))] in test[1]:
            return _cached_renderer(re.sub(r"\[[^\]]*\]|\[", "", section), is_1904)(raw)
    return _plain(raw)


_cached_renderer = lru_cache(64)(renderer)


def _date(has_time: bool, is_1904: bool, raw: str) -> str:
    days, rest = divmod(round(float(raw) * _DAY), _DAY)
    if days == 0 and not is_1904 and rest:
        return _clock(rest)
    # Excel counts 29 February 1900, which never was.
    if days < 0 or (days in (0, 60) and not is_1904):
        raise ValueError(raw)
    start = "1904-01-01" if is_1904 else "1899-12-30" if days > 60 else "1899-12-31"
    day = (datetime.fromisoformat(start) + timedelta(days)).date().isoformat()
    return f"{day}T{_clock(rest)}" if has_time or rest else day


def _time(is_duration: bool, is_1904: bool, raw: str) -> str:
    milliseconds = round(float(raw) * _DAY)
    if milliseconds >= 365 * _DAY and not is_duration:  # a date and time, of which only the time is shown
        return _date(True, is_1904, raw)
    return "-" * (milliseconds < 0) + _clock(abs(milliseconds))


def _clock(milliseconds: int) -> str:
    seconds, rest = divmod(milliseconds, 1000)
    text = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{text}.{rest:03}" if rest else text
