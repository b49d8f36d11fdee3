"""The `approve` step. It only says whether a file needs approval: the transfer holds it, and counts the people."""

from collections.abc import Iterator
from typing import Annotated, Self

from pydantic import Field, model_validator

from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.mail_addresses import Recipients
from ferrybus.foundation.settings import OneOrMany, Settings
from ferrybus.foundation.users import folded
from ferrybus.processing_steps.base import File, Step, StepContext
from ferrybus.processing_steps.conditions import Condition

WHY = "needs_approval"  # the key in the step's details


class ApproveSettings(Settings):
    when: Condition | None = None
    """The files that need approval. So does a file for which this cannot be told. Default: every file."""
    approvers: int = Field(1, ge=1, le=10)
    """How many different people must approve."""
    by: Annotated[OneOrMany[str], Field(min_length=1)] | None = None
    """The users who may approve. Default: every operator and admin who can see the transfer."""
    notify: Recipients | None = None
    """Mail addresses to tell of a waiting file. An approver whose user name is an address is told too."""

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        people = {folded(name) for name in self.by or ()}
        if odd := [name for name in self.by or () if name.isdigit() or len(name.split()) != 1 or "," in name]:
            advice = "Write a list of users, such as [dana, sam]. Their number goes in 'approvers'."
            raise SettingError("by", f"'{odd[0]}' is not a user's name. {advice}")
        if people and len(people) < self.approvers:
            problem = f"{self.approvers} different people are needed, but 'by' names only {len(people)}."
            raise SettingError("approvers", problem)
        return self


class Approve(Step):
    """Holds a file until enough different people have approved its bytes. The file is not changed."""

    settings: ApproveSettings
    in_tests = "skip"
    is_brief = True

    def process(self, file: File, context: StepContext) -> Iterator[File]:
        if why := self._why(file, context):
            context.details[WHY] = why
        yield file

    def stand_in(self, file: File, context: StepContext) -> Iterator[File]:
        """The test learns whether the file would wait."""
        return self.process(file, context)

    def _why(self, file: File, context: StepContext) -> str:
        if (when := self.settings.when) is None:
            return "every file of this transfer needs approval"
        verdict = when.judge(file, context.check_stop)
        if verdict.doubt:
            return f"the condition for approval cannot be tested, as {verdict.doubt}"
        return f"it fits {when.in_words}" if verdict.holds else ""
