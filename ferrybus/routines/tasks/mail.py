"""A mail as a task. It ends once the mail is in the outbox."""

import re
import socket
from collections.abc import Callable, Iterable, Sequence
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, WrapValidator, model_validator

from ferrybus.foundation.connection_data import pieces_of
from ferrybus.foundation.errors import FerrybusError, SettingError
from ferrybus.foundation.macros import RUN_MACRO, check_macros, expand
from ferrybus.foundation.mail_addresses import Recipients
from ferrybus.foundation.references import read_named_file
from ferrybus.foundation.settings import LocalPath, Settings
from ferrybus.foundation.threads import in_thread
from ferrybus.monitor import markup, outbox
from ferrybus.monitor.message import Draft
from ferrybus.monitor.report import readable
from ferrybus.routines.tasks.base import Reference, Task, TaskContext, TaskResult
from ferrybus.routines.tasks.values import TextPattern, shown

_PATIENCE = 120.0  # for the other mail tasks of the routine
_SPLICED = "ferrybus_spliced"
_LIQUID = re.compile(r"(\{%-?\s*raw\b.*?endraw\s*-?%\}|\{\{.*?\}\}|\{%.*?%\})", re.DOTALL)
_HOLE = "\0"  # where connection data stood; no configuration can hold it
_OWN_VARIABLES = ("routine", "task", "run_id", "member", "began", "due", "machine_name", "tasks")


def _one_address_each(given: object) -> object:
    for text in given if isinstance(given, list) else [given]:
        if isinstance(text, str) and any(re.search(r'[;,<>"\n]', data) for data in pieces_of(text)[1::2]):
            raise ValueError("connection data may give one plain address. Use a {CP:...} for each.")
    return given


def _keeping_pieces(given: Any, validate: Callable[[Any], str]) -> Any:
    validate(given)
    return given


TaskRecipients = Annotated[Recipients, BeforeValidator(_one_address_each)]
TemplateText = Annotated[str, WrapValidator(_keeping_pieces)]


class MailSettings(Settings):
    to: TaskRecipients
    """The recipients: a list, or one text with `;` between them."""
    subject: TemplateText | None = None
    """A Liquid template for the subject. Default: how the tasks before it ended."""
    body: TemplateText | None = None
    """A Liquid template for the body, in HTML or plain text. Default: the result of each task before it."""
    body_file: LocalPath | None = None
    """A UTF-8 file that holds the template for the body."""
    variables: dict[str, TextPattern] = {}  # noqa: RUF012
    """Further variables for the templates, which may hold macros and connection data."""

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.body_file and self.body is not None:
            raise SettingError("body_file", "there is a 'body' too. Remove one of them.")
        if taken := next((name for name in self.variables if name.lower() in _OWN_VARIABLES), None):
            raise SettingError("variables", f"'{taken}' is a variable already. Choose another name.")
        return self


class _Template:
    """Connection data and macros enter as variables, so they are escaped, and never read as Liquid."""

    def __init__(self, text: str, *, is_html: bool) -> None:
        from ferrybus.monitor.templates import Template

        pieces = pieces_of(text)
        data, parts = iter(pieces[1::2]), _LIQUID.split(_HOLE.join(pieces[::2]))
        if _HOLE in "".join(parts[1::2]) or "{CP:" in text:
            raise FerrybusError("{CP:...} cannot stand in a Liquid tag or a file. Name it under 'variables'.")
        self._spliced: list[tuple[str, bool]] = []

        def splice(found: re.Match[str]) -> str:
            try:
                check_macros(found[0])
            except ValueError as error:
                raise FerrybusError(str(error)) from None
            self._spliced.append((next(data), False) if found[0] == _HOLE else (found[0], True))
            return f"{{{{ {_SPLICED}[{len(self._spliced) - 1}] }}}}"

        parts[::2] = [re.sub(f"{_HOLE}|{RUN_MACRO.pattern}", splice, part, flags=re.I) for part in parts[::2]]
        self.source = "".join(parts)
        self._template = Template(self.source, is_html=is_html)

    def render(self, variables: dict[str, Any], context: TaskContext) -> str:
        spliced = [expand(text, context.macros) if is_macro else text for text, is_macro in self._spliced]
        if not (text := self._template.render(variables | {_SPLICED: spliced})).strip():
            raise FerrybusError("it gave no text.")
        return text


class MailTask(Task):
    """Puts one mail in the outbox."""

    settings: MailSettings
    repeatable = True

    def references(self) -> Iterable[Reference]:
        return [Reference("to", "smtp")]

    def check(self) -> None:
        for key in ("subject", "body", "body_file"):
            try:
                self._template(key)
            except FerrybusError as error:
                raise SettingError(key, str(error)) from None

    async def execute(self, context: TaskContext) -> TaskResult:
        draft, failures = await in_thread(partial(copy_context().run, self._write, context))
        for failure in failures:
            await context.log_async(failure, "warning")
        await queue_once(context, draft, self.settings.to)
        data = {"to": self.settings.to, "subject": draft.subject}
        return TaskResult("succeeded", f"queued for {', '.join(self.settings.to)}", data)

    def _template(self, key: str) -> _Template | None:
        if (given := getattr(self.settings, key)) is None:
            return None
        text = read_named_file(given, "the template") if key == "body_file" else given
        return _Template(text, is_html=key != "subject")

    def _write(self, context: TaskContext) -> tuple[Draft, list[str]]:
        """A template that fails must not silence a warning, so our own words stand in for it."""
        variables, failures = self._variables(context), []
        subject, text, html = _default_subject(context), _default_body(context), None
        try:
            if template := self._template("subject"):
                subject = template.render(variables, context)
        except FerrybusError as error:
            failures.append(f"The template for the subject failed, so this is the default one: {error}")
        try:
            if template := self._template("body") or self._template("body_file"):
                rendered = template.render(variables, context)
                text = markup.as_text(rendered, template.source)
                html = rendered if re.search(r"<[a-zA-Z!]", rendered) and not failures else None
        except FerrybusError as error:
            failures.append(f"The template for the body failed, so this is the default one: {error}")
        return Draft(subject, "\n".join([text, *failures]), html), failures

    def _variables(self, context: TaskContext) -> dict[str, Any]:
        began = context.macros.time
        due = context.due and context.due.astimezone(began.tzinfo).isoformat(" ")[:19]
        tasks = {name: _readable(shown(result)) for name, result in context.results.items()}
        run = (context.routine, context.task, context.run_id, context.member)
        own = zip(
            _OWN_VARIABLES, (*run, began.isoformat(" ")[:19], due, socket.gethostname(), tasks), strict=True
        )
        return {name: expand(each, context.macros) for name, each in self.settings.variables.items()} | dict(
            own
        )


async def queue_once(context: TaskContext, draft: Draft, to: Sequence[str]) -> None:
    """However often the task is tried."""
    log, content = context.facilities.storage.log, context.facilities.storage.content
    sender, owner = context.facilities.mail_sender, f"routine/{context.routine}"
    # Under one lease, so that no sweep takes the bytes of a mail whose event is yet to be committed.
    async with outbox.turn(log, f"mail/{owner}", _PATIENCE) as lease:
        context.cancellation.raise_if_requested()
        event = await outbox.prepare(content, owner, draft, sender, to)
        # The log passes over an id that it has. Clients' ids are 32 hex digits, so none can take this one.
        once = replace(event, id=f"mail:{context.key}", headers={**context.headers, **event.headers})
        await log.append([once], lease=lease)
        await outbox.sweep(log, content, owner, lease, ())


def _readable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _readable(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_readable, value))
    return readable(value) if isinstance(value, str) else value


def _default_subject(context: TaskContext) -> str:
    failed = [name for name, result in context.results.items() if result.state == "failed"]
    states = [f"{name} {context.results[name].state}" for name in failed or sorted(context.results)]
    return f"{context.routine}: {', '.join(states) or context.task}"


def _default_body(context: TaskContext) -> str:
    lines = [_default_subject(context), ""]
    for name, result in sorted(
        context.results.items(), key=lambda each: (each[1].state != "failed", each[0])
    ):
        lines.append(f"{name}: {'nothing to do' if result.state == 'empty' else result.state}")
        lines += [f"  > {line}" for line in _readable(result.message).splitlines()]  # so none passes for ours
    member = f" for {context.member}" if context.member else ""
    began = f"{context.macros.time:%Y-%m-%d %H:%M:%S %Z}"
    footer = (
        f"From the task {context.task}{member}. Run {context.run_id} began {began} on {socket.gethostname()}."
    )
    return "\n".join([*lines, "", footer, ""])
