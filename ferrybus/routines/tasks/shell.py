"""A program or a shell script as a task."""

import json
import re
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from ferrybus.foundation.connection_data import Filled
from ferrybus.foundation.errors import FerrybusError, SettingError, Stopped
from ferrybus.foundation.macros import RUN_MACRO, as_text, expand
from ferrybus.foundation.program_files import find_program
from ferrybus.foundation.program_settings import THROUGH_ENV, command_line, variable_names
from ferrybus.foundation.programs import TERM_GRACE, Program, Tail, plain_environment
from ferrybus.foundation.references import Resolved, Unresolved
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import Settings
from ferrybus.routines.tasks.base import EndState, Task, TaskContext, TaskResult
from ferrybus.routines.tasks.values import TextPattern, Value, evaluate


def _command(given: object, info: ValidationInfo) -> object:
    return command_line(given, info, RUN_MACRO, "Write 'script' for 'command'")


def _script(given: object) -> object:
    """As it was written, because `${NAME}` belongs to the shell here."""
    text = given.written if isinstance(given, Resolved | Unresolved) else given
    if not isinstance(text, str):
        return given
    if isinstance(given, Filled) or re.search(r"\{E?CP:|\$\{file:", text) or RUN_MACRO.search(text):
        raise ValueError(f"data, a macro or a secret would become shell syntax here. {THROUGH_ENV}")
    if text.startswith("#!") and not re.match(r"#!.*[/ ](?:ba)?sh *$", text, re.MULTILINE):
        raise ValueError("its first line may name only sh or bash. Put it in a file, and use 'command'.")
    return text


class ShellSettings(Settings):
    command: Annotated[
        list[TextPattern], BeforeValidator(_command, json_schema_input_type=str | list[str])
    ] = []  # noqa: RUF012
    """The program and its arguments, which may hold macros. It runs without a shell, in the configuration's folder."""
    script: Annotated[str, Field(max_length=100_000), BeforeValidator(_script)] = ""
    """A text for `sh -eu`, in place of `command`. Values reach it only through `env`."""
    env: Annotated[dict[str, Value], AfterValidator(variable_names)] = {}  # noqa: RUF012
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
