"""The settings of a program to run: its command line and its variables."""

import os
import re
import shlex
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BeforeValidator, ValidationInfo

from ferrybus.foundation.connection_data import Filled, pieces_of
from ferrybus.foundation.macros import IN_FREE_TEXT, PLAIN_PERCENT, check_macros, free_text_pattern
from ferrybus.foundation.program_files import SHELLS
from ferrybus.foundation.references import Resolved, Unresolved
from ferrybus.foundation.secrets import Secret

T = TypeVar("T")

THROUGH_ENV = "Put it in a variable under 'env', and write \"$NAME\" in the script."
_QUOTED = re.compile(r"'[^']*'|\"[^\"$`]*\"")
_SHELL_SIGN = re.compile(r"[|&;<>()$`*?\[\n\\]|(?<!\S)#|(?<=\s)~|^\w+=")
_OPERATORS = frozenset({"|", "||", "&&", ">", ">>", "2>&1", "2>"})


def command_line(given: object, info: ValidationInfo, macro: re.Pattern[str], for_shell: str) -> object:
    """A list of arguments in which no value can become syntax. `for_shell` says how to get a shell instead."""
    if isinstance(given, str):
        return _guarded(_split(given, (info.context or {}).get("folder", Path()), for_shell), macro)
    if not (isinstance(given, list) and given and all(isinstance(each, str) for each in given)):
        return given
    if operator := next((each for each in given if each in _OPERATORS and type(each) is str), None):
        raise ValueError(f"no shell reads a command, so '{operator}' would be an argument. {for_shell}.")
    return _guarded(given, macro)


def _split(text: str, folder: Path, for_shell: str) -> list[str]:
    if (len(text.split()) == 1 and isinstance(text, Resolved)) or os.path.isfile(folder / text):
        return [text]
    if isinstance(text, Resolved):
        raise ValueError('write a list, so that each value stays one argument: [./book.sh, "${NAME}"].')
    if sign := _SHELL_SIGN.search(_QUOTED.sub("x", text.strip())):
        raise ValueError(f"{sign[0]!r} needs a shell. {for_shell}, or write a list such as [./book.sh, arg].")
    try:
        return shlex.split(text)
    except ValueError:
        raise ValueError("a quote is not closed. Write a list, such as [./book.sh, arg].") from None


def _guarded(command: list[str], macro: re.Pattern[str]) -> list[str]:
    if command and macro.search(command[0]):
        raise ValueError("the program's name takes no macro. Pass it as an argument.")
    for index, argument in enumerate(command):
        before = command[:index]
        is_script = _ends_in_shell_options(before) and not argument.startswith("-")
        if is_script and _holds_a_value(argument, macro):
            raise ValueError(f"a value after -c would become shell syntax. {THROUGH_ENV}")
        first, *data = pieces_of(argument)
        if not first and data and re.match(r"-(?![\d.]+$)", data[0]) and "--" not in before:
            raise ValueError("connection data that starts with - would become an option. Put -- before it.")
    return command


def _holds_a_value(text: str, macro: re.Pattern[str]) -> bool:
    return isinstance(text, Filled) or holds_reference(text) or bool(macro.search(text))


def _ends_in_shell_options(words: list[str]) -> bool:
    names = [os.path.basename(word) for word in words]
    shell = next((index for index, name in enumerate(names) if name in SHELLS), len(words))
    has_c = False
    for word in words[shell + 1 :]:
        if has_c and not word.startswith("-") and word != "pipefail":
            return False
        has_c = has_c or bool(re.fullmatch(r"-[a-z]*c[a-z]*", word))
    return has_c


def variable_names(env: dict[str, T]) -> dict[str, T]:
    for name in env:
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise ValueError(f"'{name}' cannot be a variable's name. Use letters, digits and underscores.")
    return env


def holds_reference(text: object) -> bool:
    return isinstance(text, Resolved | Unresolved) and "${" in text.written.replace("$${", "")


def text_pattern(text: str, macro: re.Pattern[str]) -> str:
    """For `expand`, with the macros that `macro` finds. A % in connection data opens none."""

    def convert(found: re.Match[str]) -> str:
        return check_macros(found[0]) if macro.fullmatch(found[0]) else free_text_pattern(found[0])

    return "".join(
        piece.replace("%", PLAIN_PERCENT) if index % 2 else IN_FREE_TEXT.sub(convert, piece)
        for index, piece in enumerate(pieces_of(text))
    )


def pattern_or_secret(given: object, info: ValidationInfo, *, macro: re.Pattern[str]) -> Secret | str:
    """What comes from ${...} or {ECP:...} counts as a secret."""
    written = getattr(given, "written", given)
    if not isinstance(written, str):
        raise ValueError("write text, in quotes if it starts with {.")
    if isinstance(given, str) and not holds_reference(given) and "{ECP:" not in written:
        return text_pattern(given, macro)
    if macro.search(written):
        raise ValueError("${...} makes this a secret, which takes no macros. Use two values.")
    return Secret._validate(given, info)


def _data_as_plain_text(given: object) -> object:
    """A % in a connection's data opens no macro."""
    if not isinstance(given, str):
        return given
    pieces = enumerate(pieces_of(given))
    return "".join(piece.replace("%", PLAIN_PERCENT) if index % 2 else piece for index, piece in pieces)


Parameter = Annotated[str, BeforeValidator(_data_as_plain_text), AfterValidator(check_macros)]
"""A text for `expand` that is handed to a stylesheet or a broker."""
