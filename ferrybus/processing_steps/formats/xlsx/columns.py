"""A column's letters, and its index from 0."""

from functools import cache
from string import ascii_uppercase

from ferrybus.processing_steps.formats.limits import MAX_COLUMNS


@cache
def column_index(letters: str) -> int:
    """Raises ValueError if there is no such column."""
    number = 0
    for letter in letters[:4]:
        number = number * 26 + ascii_uppercase.index(letter) + 1
    if not 0 < number <= MAX_COLUMNS:
        raise ValueError(letters)
    return number - 1


@cache
def column_letters(index: int) -> str:
    return (column_letters(index // 26 - 1) if index >= 26 else "") + ascii_uppercase[index % 26]
