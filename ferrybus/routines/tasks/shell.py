"""A program or a shell script as a task."""

import json
import os
import re
import shlex
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from ferrybus.foundation.connection_data import Filled, pieces_of
from ferrybus.foundation.errors import FerrybusError, SettingError, Stopped
from ferrybus.foundation.macros import RUN_MACRO, as_text, expand
from ferrybus.foundation.program_files import SHELLS, find_program
from ferrybus.foundation.programs import TERM_GRACE, Program, Tail, plain_environment
from ferrybus.foundation.references import Resolved, Unresolved
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import Settings
from ferrybus.routines.tasks.base import EndState, Task, TaskContext, TaskResult
from ferrybus.routines.tasks.values import TextPattern, Value, evaluate, holds_reference

_THROUGH_ENV = "Put it in a variable under 'env', and write \"$NAME\" in the script."
_QUOTED = re.compile(r"'[^']*'|\"[^\"$`]*\"")
_SHELL_SIGN = re.compile(r"[|&;<>()$`*?\[\n\\]|(?<!\S)#|(?<=\s)~|^\w+=")
_OPERATORS = frozenset({"|", "||", "&&", ">", ">>", "2>&1", "2>"})


def _command(given: object, info: ValidationInfo) -> object:
    if isinstance(given, str):
        return _guarded(_split(given, (info.context or {}).get("folder", Path())))
    if not (isinstance(given, list) and given and all(isinstance(each, str) for each in given)):
        return given
    if operator := next((each for each in given if each in _OPERATORS and type(each) is str), None):
        raise ValueError(f"no shell reads a command, so '{operator}' would be an argument. Use 'script'.")
    return _guarded(given)


def _split(text: str, folder: Path) -> list[str]:
    if (len(text.split()) == 1 and isinstance(text, Resolved)) or os.path.isfile(folder / text):
        return [text]
    if isinstance(text, Resolved):
        raise ValueError('write a list, so that each value stays one argument: [./book.sh, "${NAME}"].')
    if sign := _SHELL_SIGN.search(_QUOTED.sub("x", text.strip())):
        raise ValueError(
            f"{sign[0]!r} needs a shell. Write 'script' for 'command', or a list such as [./book.sh, arg]."
        )
    try:
        return shlex.split(text)
    except ValueError:
        raise ValueError("a quote is not closed. Write a list, such as [./book.sh, arg].") from None


def _guarded(command: list[str]) -> list[str]:
    if command and RUN_MACRO.search(command[0]):
        raise ValueError("the program's name takes no macro. Pass it as an argument.")
    for index, argument in enumerate(command):
        before = command[:index]
        is_script = _ends_in_shell_options(before) and not argument.startswith("-")
        if is_script and _holds_a_value(argument):
            raise ValueError(f"a value after -c would become shell syntax. {_THROUGH_ENV}")
        first, *data = pieces_of(argument)
        if not first and data and re.match(r"-(?![\d.]+$)", data[0]) and "--" not in before:
            raise ValueError("connection data that starts with - would become an option. Put -- before it.")
    return command


def _holds_a_value(text: str) -> bool:
    return isinstance(text, Filled) or holds_reference(text) or bool(RUN_MACRO.search(text))


def _ends_in_shell_options(words: list[str]) -> bool:
    names = [os.path.basename(word) for word in words]
    shell = next((index for index, name in enumerate(names) if name in SHELLS), len(words))
    has_c = False
    for word in words[shell + 1 :]:
        if has_c and not word.startswith("-") and word != "pipefail":
            return False
        has_c = has_c or bool(re.fullmatch(r"-[a-z]*c[a-z]*", word))
    return has_c


def _script(given: object) -> object:
    """As it was written, because `${NAME}` belongs to the shell here."""
    text = given.written if isinstance(given, Resolved | Unresolved) else given
    if not isinstance(text, str):
        return given
    if isinstance(given, Filled) or re.search(r"\{E?CP:|\$\{file:", text) or RUN_MACRO.search(text):
        raise ValueError(f"data, a macro or a secret would become shell syntax here. {_THROUGH_ENV}")
    if text.startswith("#!") and not re.match(r"#!.*[/ ](?:ba)?sh *$", text, re.MULTILINE):
        raise ValueError("its first line may name only sh or bash. Put it in a file, and use 'command'.")
    return text


def _variable_names(env: dict[str, Value]) -> dict[str, Value]:
    for name in env:
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise ValueError(f"'{name}' cannot be a variable's name. Use letters, digits and underscores.")
    return env


class ShellSettings(Settings):
    command: Annotated[
        list[TextPattern], BeforeValidator(_command, json_schema_input_type=str | list[str])
    ] = []  # noqa: RUF012
    """The program and its arguments, which may hold macros. It runs without a shell, in the configuration's folder."""
    script: Annotated[str, Field(max_length=100_000), BeforeValidator(_script)] = ""
    """A text for `sh -eu`, in place of `command`. Values reach it only through `env`."""
    env: Annotated[dict[str, Value], AfterValidator(_variable_names)] = {}  # noqa: RUF012
    """Variables for it. One with `${...}` or `{ECP:...}` is a secret, and is starred out of the output."""
    exit_codes: dict[Annotated[int, Field(ge=0, le=255)], EndState] = {}  # noqa: RUF012
    """The end state of some exit codes, such as `{3: empty}`. Otherwise 0 is succeeded and the rest are failed."""

    @model_validator(mode="after")
    def _one_of_them(self) -> Self:
        if self.command and self.script:
            raise SettingError("script", "there is a 'command' too. Remove one of them.")
        if not (self.command or self.script.strip()):
            raise ValueError("'command' is missing. Add one such as [./book.sh, arg], or a 'script'.")
        return self


class ShellTask(Task):
    """Runs a program or a shell script."""

    settings: ShellSettings
    grace = TERM_GRACE + 3

    def check(self) -> None:
        search_path = self.settings.env.get("PATH", plain_environment()["PATH"])
        if isinstance(search_path, Secret):
            search_path = search_path.reveal()
        # An argument with a macro is not known yet, so it is not looked for as a script.
        command = ["-" if RUN_MACRO.search(each) else as_text(each) for each in self.settings.command]
        try:
            if isinstance(search_path, str):
                find_program(command or self._script_command(), self.settings.config_folder, search_path)
        except FerrybusError as error:
            raise SettingError("command" if command else "script", str(error)) from None

    def execute(self, context: TaskContext) -> TaskResult:
        settings = self.settings
        own = {name: _as_variable(value) for name, value in evaluate(settings.env, context).items()}
        secrets = [own[name] for name, value in settings.env.items() if isinstance(value, Secret)]
        program = Program(
            [expand(each, context.macros) for each in settings.command] or self._script_command(),
            settings.config_folder,
            plain_environment() | _facts(context) | own,
            secrets,
            lambda: context.cancellation.requested,
        )
        output, stopped = Tail(secrets), None
        try:
            for chunk in program.stream():
                output.add(chunk)
        except Stopped as error:
            stopped = error
        data = {"exit_code": program.code, "output": str(output), "error_output": str(program.error_output)}
        if stopped:
            return TaskResult("failed", str(stopped), data, interrupted=True)
        state = settings.exit_codes.get(program.code, "failed" if program.code else "succeeded")
        if state != "failed":
            return TaskResult(state, "", data)
        name = program.command[0] if settings.command else "the script"
        last_words = "; ".join((str(program.error_output) or str(output)).splitlines()[-3:])[-500:]
        message = f"{name} {program.ending}: {last_words}".removesuffix(": ")
        return TaskResult("failed", message, data, interrupted=program.code < 0)

    def _script_command(self) -> list[str]:
        script = self.settings.script
        shell = ["bash", "-o", "pipefail"] if re.match(r"#!.*bash", script) else ["/bin/sh"]
        return [*shell, "-euc", "--", script, "script"]


def _as_variable(value: object) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)


def _facts(context: TaskContext) -> dict[str, str]:
    return {
        "FERRYBUS_ROUTINE": context.routine,
        "FERRYBUS_TASK": context.task,
        "FERRYBUS_RUN_ID": context.run_id,
        "FERRYBUS_MEMBER": context.member,
        "FERRYBUS_ATTEMPT": str(context.attempt),
        "FERRYBUS_KEY": context.key,
        "FERRYBUS_BEGAN": context.macros.time.isoformat(timespec="seconds"),
        "FERRYBUS_DUE": context.due.isoformat() if context.due else "",
    }
