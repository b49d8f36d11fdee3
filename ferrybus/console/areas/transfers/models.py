"""What the API says of batches and files."""

from datetime import datetime

from pydantic import BaseModel, Field, computed_field

from ferrybus.console.view import Progress


class Batch(BaseModel):
    """One run of a transfer that had something to do or to report."""

    id: str
    transfer: str
    state: str
    started: datetime
    finished: datetime | None
    delivered: int | None
    bytes: int | None
    skipped: int | None
    failed: int | None
    in_doubt: int | None
    held: int | None
    error: str | None


class Delivery(BaseModel):
    key: str
    state: str
    name: str | None
    connection: str | None
    path: str | None
    size: int | None
    sha256: str | None
    inferred: bool
    delivered: datetime | None
    route: str | None
    reply: str | None = Field(description="`awaiting_reply`, `accepted`, `refused`, `overdue` or `unclear`.")
    reply_reason: str | None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def member(self) -> str:
        """ROUTE, ROUTE/MEMBER, the MEMBER of the destination's group, or empty."""
        return self.key.partition(":")[2]


class File(BaseModel):
    id: str
    transfer: str
    batch: str | None
    name: str
    connection: str | None
    path: str | None
    size: int | None
    sha256: str | None
    state: str
    error: str | None
    failures: int
    source: str | None
    found: datetime
    updated: datetime
    replay_of: str | None
    bundle: str | None
    bundled_in: str | None
    moved_to: str | None
    values: dict[str, list[str]] = Field(
        description="By name. The parts of a file can have several: up to 50."
    )
    deliveries: list[Delivery]


class Batches(BaseModel):
    batches: list[Batch]
    next: str | None  # `before` for the next page
    view: Progress


class Files(BaseModel):
    files: list[File]
    next: str | None
    view: Progress


class ListedDelivery(BaseModel):
    """One file as it goes to one receiver. An archive is one delivery, however many files it holds."""

    time: datetime = Field(description="When it was delivered; until then, when its file last changed.")
    partner: str | None
    name: str
    size: int | None = Field(description="After the steps.")
    state: str
    path: str | None
    sha256: str | None
    inferred: bool
    transfer: str
    route: str | None
    source: str | None
    source_name: str
    source_path: str | None
    file_id: str
    replay_of: str | None


class Totals(BaseModel):
    delivered: int = 0
    bytes: int = Field(default=0, description="Of those delivered.")
    not_delivered: dict[str, int] = Field(default={}, description="By state.")


class Period(BaseModel):
    start: datetime
    delivered: int = 0
    bytes: int = 0
    not_delivered: int = 0


class Deliveries(BaseModel):
    deliveries: list[ListedDelivery]
    next: str | None
    totals: Totals
    periods: list[Period]
    view: Progress


class Step(BaseModel):
    position: int
    time: datetime
    type: str
    level: str
    message: str


class Copy(BaseModel):
    sha256: str
    name: str
    is_delivered: bool


class FileToApprove(BaseModel):
    name: str
    size: int
    sha256: str
    values: dict[str, str]


class AwaitedApproval(BaseModel):
    sha256: str = Field(description="What is approved. For several `files`, it is made from their hashes.")
    why: str
    files: list[FileToApprove] = Field(description="As they reached the step. `content` gives each.")
    approved_by: list[str]
    missing: int
    may_approve: bool = Field(description="Whether it waits for the caller.")
    may_decline: bool


class WaitingFile(BaseModel):
    id: str
    name: str
    transfer: str
    since: datetime | None
    approval: AwaitedApproval


class WaitingFiles(BaseModel):
    files: list[WaitingFile]
    total: int


class ReplyTrouble(BaseModel):
    tag: str = Field(description="Tells it from the file's others.")
    state: str
    cause: str
    choices: dict[str, str] = Field(description="What `settle` can decide, each with its meaning.")


class Story(BaseModel):
    file: File
    verdict: str
    cause: str | None
    advice: str | None
    choices: dict[str, str] = Field(description="What `resolve` can decide now, each with its meaning.")
    member_choices: dict[str, dict[str, str]] = Field(
        description="The same, for one route or member of a group."
    )
    approval: AwaitedApproval | None = Field(description="While it waits for one.")
    reply_troubles: list[ReplyTrouble] = Field(description="The first 100 that wait for a person.")
    can_run: bool = Field(description="Whether a run has something to do for it, so that `retry` is taken.")
    successor: File | None = Field(
        description="The later file, if this one was given up or was only a part of it."
    )
    steps: list[Step]
    steps_left_out: int
    copies: list[Copy]
    can_replay: bool
    replay_is_queued: bool
    unfinished_replay: str | None = Field(description="The id of one that must be settled before another.")
    replays: list[File]
    bundle: File | None
    parts: list[File]
    view: Progress


class Done(BaseModel):
    message: str
    run_id: str | None = None
