"""The `command` step."""

import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from typing import IO, Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, ValidationInfo

from ferrybus.foundation.errors import FerrybusError, SettingError, Stopped
from ferrybus.foundation.macros import (
    ANY_MACRO,
    MacroValues,
    as_text,
    expand,
    expand_name,
    macros_in,
    parts_of,
    values_in,
)
from ferrybus.foundation.program_files import find_program
from ferrybus.foundation.program_settings import command_line, pattern_or_secret, variable_names
from ferrybus.foundation.programs import Program, plain_environment
from ferrybus.foundation.references import Resolved
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import Duration, NamePattern, Settings, Size
from ferrybus.foundation.text import byte_size, printable
from ferrybus.processing_steps.base import CHUNK_SIZE, BadContent, File, Output, Step, StepContext, StepError


def _command(given: object, info: ValidationInfo) -> object:
    command = command_line(given, info, ANY_MACRO, "Put it in a script file")
    if isinstance(command, list) and command and isinstance(command[0], Resolved):
        return ["".join(command[0]), *command[1:]]  # the program's path is no secret, and errors name it
    return command


Text = Annotated[
    Secret | str, PlainValidator(partial(pattern_or_secret, macro=ANY_MACRO), json_schema_input_type=str)
]


class CommandSettings(Settings):
    command: Annotated[
        list[Text], Field(min_length=1), BeforeValidator(_command, json_schema_input_type=str | list[str])
    ]
    """The program and its arguments, which may hold macros. It reads the file on standard input and writes the new
    one on standard output, without a shell, in the configuration's folder."""

    env: Annotated[dict[str, Text], AfterValidator(variable_names)] = {}  # noqa: RUF012
    """Variables for it. One with `${...}` or `{ECP:...}` is a secret, and is starred out of errors."""

    name: NamePattern = "*"
    """The new file's name. By default it keeps its name."""

    timeout: Annotated[Duration, Field(gt=0)] = Field(default="10m", validate_default=True)
    """How long the program may take for one file. Then it is ended, with all that it started."""

    max_size: Annotated[Size, Field(gt=0)] = Field(default="4GiB", validate_default=True)
    """The most that the program may write for one file."""

    bad_content_codes: list[Annotated[int, Field(ge=1, le=255)]] = [65]  # noqa: RUF012
    """The exit codes by which the program says that the file itself is wrong, so that `reject_to` takes it."""

    if_empty: Literal["error", "deliver", "drop"] = "error"
    """What to do when it writes nothing. With `drop`, nothing is delivered and the source counts as done."""

    unread_input: Literal["error", "ignore"] = "error"
    """What to do when it ends without having read the whole file."""


class Command(Step):
    """Pipes a file through a program."""

    settings: CommandSettings

    def check(self) -> None:
        # An argument with a macro or a secret is not known yet, so it is not looked for as a script.
        command = [
            "-" if isinstance(each, Secret) or macros_in(each) else as_text(each)
            for each in self.settings.command
        ]
        search_path = self.settings.env.get("PATH", plain_environment()["PATH"])
        try:
            search_path = search_path.reveal() if isinstance(search_path, Secret) else as_text(search_path)
            find_program(command, self.settings.config_folder, search_path)
        except FerrybusError as error:
            raise SettingError("command", str(error)) from None

    def process(self, file: File, context: StepContext) -> Iterator[Output]:
        name = expand_name(self.settings.name, context.macros)
        # Held here first, so that the program has ended for certain, whatever becomes of this generator.
        with ExitStack() as stack:
            output = stack.enter_context(tempfile.TemporaryFile(dir=context.scratch))
            self._run(file, context, output)
            if output.tell() or self.settings.if_empty == "deliver":
                stack.pop_all()
                yield Output(name, _read_and_close(output))

    def _run(self, file: File, context: StepContext, output: IO[bytes]) -> None:
        settings = self.settings
        program = self._program(file, context, deadline := time.monotonic() + settings.timeout)
        try:
            with closing(program.stream(file.chunks())) as chunks:
                for chunk in chunks:
                    output.write(chunk)
                    if output.tell() > settings.max_size:
                        limit = byte_size(settings.max_size)
                        raise _failure(
                            program, f"wrote more than {limit}", "Raise 'max_size' if that is expected."
                        )
        except Stopped as error:
            context.check_stop()
            if time.monotonic() < deadline:
                raise StepError(str(error)) from None
            problem = f"did not end within {settings.timeout:g} s"
            raise _failure(program, problem, "Raise 'timeout' if it needs longer.") from None
        if program.code in settings.bad_content_codes:
            raise BadContent(str(_failure(program, program.ending)))
        if program.code:
            raise _failure(program, program.ending)
        if program.left_input and settings.unread_input == "error":
            advice = "Have it read standard input to the end, or set 'unread_input: ignore'."
            raise _failure(program, "ended without reading the whole file", advice)
        if not output.tell() and settings.if_empty == "error":
            raise _failure(program, "wrote nothing", "Have it write to standard output, or set 'if_empty'.")

    def _program(self, file: File, context: StepContext, deadline: float) -> Program:
        def should_stop() -> bool:
            try:
                context.check_stop()
            except Stopped:
                return True
            return time.monotonic() >= deadline

        settings, macros = self.settings, context.macros
        facts = {
            "FERRYBUS_TRANSFER": macros.transfer_name,
            "FERRYBUS_FILE_NAME": file.name,
            "FERRYBUS_KEY": context.key,
        }
        own = {name: _text(value, macros) for name, value in settings.env.items()}
        secrets = [
            each.reveal() for each in (*settings.command, *settings.env.values()) if isinstance(each, Secret)
        ]
        secrets += [each.partition("=")[2] for each in secrets if each.startswith("-")]  # of --key=VALUE
        environment = plain_environment() | facts | own
        return Program(self._arguments(macros), settings.config_folder, environment, secrets, should_stop)

    def _arguments(self, macros: MacroValues) -> list[str]:
        arguments: list[str] = []
        for pattern in self.settings.command:
            text = _text(pattern, macros)
            is_from_macro = isinstance(pattern, str) and not re.match(r"(?i)-(?!-?%Value:)", pattern)
            if is_from_macro and text.startswith("-") and "--" not in arguments:
                raise StepError(
                    f"'{printable(text)}' would be taken for an option of {arguments[0]}. "
                    "Rename the file, or put -- before that argument."
                )
            if isinstance(pattern, str) and len(parts_of(pattern)) > 1:
                _require_no_folders(pattern, macros)
            arguments.append(text)
        return arguments


def _require_no_folders(pattern: str, macros: MacroValues) -> None:
    """An argument with a slash of its own is likely a path. Only the program knows, so the value is not changed."""
    for name in values_in(pattern):
        if "/" in (value := macros.values[name]) or not value.strip("."):
            raise StepError(
                f"the value '{printable(value)}' would change the path in '{as_text(pattern)}'. "
                "Pass it as an argument of its own, or in 'env'."
            )


def _read_and_close(output: IO[bytes]) -> Iterator[bytes]:
    with output:
        output.seek(0)
        yield from iter(partial(output.read, CHUNK_SIZE), b"")


def _text(value: Secret | str, macros: MacroValues) -> str:
    return value.reveal() if isinstance(value, Secret) else expand(value, macros)


def _failure(program: Program, problem: str, advice: str = "") -> StepError:
    last_words = printable("; ".join(str(program.error_output).splitlines()[-5:])[-500:])
    parts = (f"{program.command[0]} {problem}.", advice, last_words and f"It said: {last_words}")
    return StepError(" ".join(filter(None, parts)))
