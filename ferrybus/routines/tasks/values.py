"""Values that a task hands on: text with macros and connection data, a secret, or an earlier task's result."""

import json
import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainValidator, ValidationInfo

from ferrybus.foundation.errors import FerrybusError, suggest
from ferrybus.foundation.macros import RUN_MACRO, expand
from ferrybus.foundation.program_settings import pattern_or_secret, text_pattern
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import Settings
from ferrybus.routines.tasks.base import TaskContext, TaskResult


def as_pattern(text: object) -> object:
    return text_pattern(text, RUN_MACRO) if isinstance(text, str) else text


TextPattern = Annotated[str, BeforeValidator(as_pattern)]
"""For `expand`. A % in connection data opens no macro."""


class EarlierResult(Settings):
    result: str
    """A task before this one and a way into its result, such as `count.data.rows.0.total` or `send.state`."""

    def read(self, results: Mapping[str, TaskResult]) -> Any:
        named = [name for name in results if self.result.startswith(f"{name}.")]
        if not named:
            ran = ", ".join(results) or "none"
            raise FerrybusError(
                f"'{self.result}' names no task that ran before this one ({ran}). See its 'after'."
            )
        task = max(named, key=len)
        value: Any = shown(results[task])
        for key in re.findall(r"[^.\[\]]+", self.result[len(task) :]):
            if isinstance(value, list):
                value = {str(index): each for index, each in enumerate(value)}
            if not (isinstance(value, Mapping) and key in value):
                hint = suggest(key, value if isinstance(value, Mapping) else ())
                raise FerrybusError(f"'{self.result}' finds no '{key}'. {hint}")
            value = value[key]
        return json.dumps(value) if isinstance(value, Mapping | list) else value


def shown(result: TaskResult) -> dict[str, Any]:
    return {"state": result.state, "message": result.message, "data": result.data}


def _value(given: object, info: ValidationInfo) -> Secret | EarlierResult | str:
    if isinstance(given, Mapping) and list(given) == ["result"] and isinstance(given["result"], str):
        return EarlierResult(result=given["result"])
    written = getattr(given, "written", given)
    if not isinstance(written, str):
        raise ValueError("write text, in quotes if it starts with {, or {result: TASK.data.KEY}.")
    return pattern_or_secret(given, info, macro=RUN_MACRO)


Value = Annotated[
    Secret | EarlierResult | str, PlainValidator(_value, json_schema_input_type=str | EarlierResult)
]
"""What comes from ${...} or {ECP:...} counts as a secret."""


def evaluate(values: Mapping[str, Value], context: TaskContext) -> dict[str, Any]:
    def one(value: Value) -> Any:
        if isinstance(value, Secret):
            return value.reveal()
        return expand(value, context.macros) if isinstance(value, str) else value.read(context.results)

    return {name: one(value) for name, value in values.items()}
