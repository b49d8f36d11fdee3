"""What a transfer's configuration can say, apart from its endpoints and steps."""

import posixpath
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import time
from itertools import takewhile
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.globs import check_glob
from ferrybus.foundation.macros import ALL_MACROS, RUN_MACROS, check_macros, macros_in
from ferrybus.foundation.mail_addresses import Recipients
from ferrybus.foundation.program_settings import Parameter
from ferrybus.foundation.settings import (
    Duration,
    FolderPattern,
    NamePattern,
    OneOrMany,
    PathPattern,
    Settings,
    Size,
    TimeZone,
)
from ferrybus.transfer.rehearsal.settings import SampleTest
from ferrybus.transfer.replies.settings import ReplySettings
from ferrybus.transfer.source.selection import check_exclusion, check_mask

_NAME_PARTS = frozenset({"SourceFileName", "SourceFileExtension"})
_AFTER = "keep, delete, {move_to: FOLDER} or {rename_to: PATTERN}"


# The keys of each side that mean something for a queue.
QUEUE_KEYS = {"source": {"after", "if_none", "dead_letter_after"}, "destination": {"name", "properties"}}
# Those that mean something at an API, a URL or a mail address.
RECEIVER_KEYS = {"source": {"after", "if_none", "poll_every"}, "destination": {"name"}}


def check_identifier(name: str) -> str:
    if not re.fullmatch(r"\w[\w .-]{0,59}", name):
        raise ValueError("use up to 60 letters, digits, spaces, dots, dashes and underscores.")
    return name


def _unlike_the_file(pattern: str) -> str:
    if not re.sub(r"(?i)%SourceFile(Name|Extension)%|\*", "", pattern):
        raise ValueError("this is the file's own name. Add to it, as in '*.done'.")
    return pattern


def _for_an_archive(pattern: str) -> str:
    if "*" in pattern or macros_in(pattern) & _NAME_PARTS:
        raise ValueError(
            "an archive has many source files. Name it without * and the macros of a file's name."
        )
    return pattern


def _cut_off(value: object) -> time | float:
    if isinstance(value, str) and (
        clock_time := re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?", value)
    ):
        return time(*(int(part or 0) for part in clock_time.groups()))  # type: ignore[arg-type]
    with suppress(ValidationError):
        if seconds := TypeAdapter(Duration).validate_python(value):
            return float(seconds)
    raise ValueError("write a time of day on the 24-hour clock, such as 15:30, or a duration, such as 2d.")


def _file_mode(value: object) -> int:
    # The owner needs to read and write a file in order to check and resume it.
    if not (isinstance(value, str) and re.fullmatch(r"(0o?)?[67][0-7]{2}", value.strip())):
        raise ValueError('write it as for chmod, such as "0640", and let the owner read and write.')
    return int(value, 8)


RunPath = Annotated[FolderPattern, AfterValidator(lambda text: check_macros(text, RUN_MACROS))]
WithoutValues = AfterValidator(lambda text: check_macros(text, ALL_MACROS - {"Value"}))
"""For a name that is needed before the file's steps have run, or for many files at once."""
Glob = Annotated[str, AfterValidator(check_glob)]
Mask = Annotated[str, AfterValidator(check_mask)]
OtherName = Annotated[NamePattern, AfterValidator(_unlike_the_file)]


class After(Settings):
    action: Literal["keep", "delete", "move_to", "rename_to"]
    move_to: FolderPattern | None = None
    rename_to: Annotated[PathPattern, AfterValidator(_unlike_the_file)] | None = None

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> dict[str, Any]:
        forms = [
            {
                "type": "object",
                "properties": {key: {"type": "string"}},
                "required": [key],
                "additionalProperties": False,
            }
            for key in ("move_to", "rename_to")
        ]
        return {"anyOf": [{"enum": ["keep", "delete"]}, *forms]}


def _after_form(value: object) -> object:
    if value in ("keep", "delete"):
        return {"action": value}
    if isinstance(value, dict) and len(value) == 1 and (key := next(iter(value))) in ("move_to", "rename_to"):
        return {"action": key, key: value[key]}
    raise ValueError(f"write {_AFTER}.")


class SetSettings(Settings):
    by: Literal["manifest", "marker"] = "manifest"
    """What makes a set: the files that a manifest lists, or those that share the source's `marker`."""
    manifest: OneOrMany[Glob] | None = Field(None, min_length=1)
    """Globs for the names of manifests, such as `*.lst`. A manifest goes last. With `by: marker` it is not read."""
    steps_for_manifest: bool = True
    """Take the manifest through the steps like any file. With `false` it goes as it is."""

    @model_validator(mode="after")
    def _has_a_manifest(self) -> Self:
        if self.by == "manifest" and not self.manifest:
            raise SettingError("manifest", """name the manifests, such as "*.lst", or write 'by: marker'.""")
        return self


class BatchSettings(Settings):
    name: Annotated[NamePattern, AfterValidator(_for_an_archive), WithoutValues] = (
        "%TransferName%_%Date%_%Sequence%.zip"
    )
    """The archive's name. Without %Sequence% or %Guid%, further archives of one run get a number."""
    max_files: int = Field(1000, ge=1, le=100_000)
    """The most source files in one archive. The rest go in further archives."""
    max_size: Annotated[Size, Field(gt=0)] = Field(default="1GiB", validate_default=True)
    """The most bytes of source files in one archive. A larger file gets an archive of its own."""
    after_step: int | None = Field(None, ge=0)
    """This many steps apply to each file, and the rest to the archive. Default: leading `validate` steps."""

    def steps_before(self, step_types: Sequence[str]) -> int:
        leading = takewhile(lambda each: each == "validate", step_types)
        return len(list(leading)) if self.after_step is None else self.after_step


class SourceSettings(Settings):
    path: RunPath = "."
    """The folder to take files from; a local source must name it. Macros of time and of the transfer work here."""
    match: OneOrMany[Glob] | None = Field(None, min_length=1)
    """Globs for the names to take, in any letter case. Default: all but hidden and temporary names."""
    exclude: OneOrMany[Annotated[str, AfterValidator(check_exclusion)]] | None = None
    """Globs for the names to leave, whatever `match` or `mask` says."""
    mask: Mask | None = None
    """A FRENDS file mask, in place of `match`."""
    files: OneOrMany[RunPath] | None = Field(None, min_length=1)
    """Exactly these files, in place of `match`. It works where listing is denied. Paths start at `path`."""
    subfolders: bool = False
    """Take files from the folders below too, except hidden ones."""
    quiet_for: Duration = 5.0
    """A file is ready once its size and time have stood still for this long, and no program is seen to have it
    open for writing."""
    recheck_for: Duration = 3600.0
    """Where open files cannot be seen, a delivered file is not deleted until it is this old. If it grows
    meanwhile, that is an error, and the whole file is held."""
    poll_every: Annotated[Duration, Field(ge=0.05)] | None = None
    """With `continuous`, how often to look for new files. Default: 30s on a server, and 5s in a local folder,
    which also reports its changes at once."""
    marker: Annotated[OtherName, AfterValidator(lambda text: check_macros(text, _NAME_PARTS))] | None = None
    """A file is ready once this file exists beside it, such as `%SourceFileName%.done`."""
    after: Annotated[After, BeforeValidator(_after_form)]
    """What becomes of a delivered file: keep, delete, {move_to: FOLDER} or {rename_to: PATTERN}. A queue needs none."""
    reject_to: Annotated[FolderPattern, WithoutValues] | None = None
    """Move a file whose content a step finds wrong into this folder, with the reason in a file beside it.
    Default: it stays, and each run tries it again."""
    set: SetSettings | None = None
    """Send files only as whole sets: in order, with the manifest last, and no further than the first failure."""
    batch: BatchSettings | None = None
    """Zip the files that are ready into one archive, and send that."""
    if_none: Literal["ignore", "info", "error"] = "ignore"
    """What it means when no file is ready, or when one of `files` is missing."""
    spool: bool = False
    """Store each file durably here as it is first read, for servers that hand out a file only once."""
    claim_first: bool = False
    """Rename each file to a hidden name before reading it, where other pollers compete for the same files."""
    check_size: bool = True
    """Fail a file if the bytes read differ in number from its listed size."""
    dead_letter_after: int = Field(3, ge=1)
    """For a queue: the number of failures, by a step or by its size, after which a message is dead-lettered."""

    @model_validator(mode="after")
    def _one_way_to_choose(self) -> Self:
        given = [key for key in ("match", "mask", "files") if getattr(self, key) is not None]
        given += [key for key in ("subfolders", "exclude") if self.files and getattr(self, key)]
        if len(given) > 1:
            raise SettingError(given[1], f"this cannot be used with '{given[0]}'. Remove one of them.")
        if self.claim_first and self.after.action == "keep":
            raise SettingError(
                "claim_first", "a kept file must keep its name. Remove this, or change 'after'."
            )
        given = [key for key in ("set", "batch", "spool", "claim_first") if getattr(self, key)]
        if len(given) > 1 and (self.set or self.batch):
            raise SettingError(given[1], f"this cannot be used with '{given[0]}'. Remove one of them.")
        if self.set and self.set.by == "marker" and not self.marker:
            raise SettingError("set", "'by: marker' needs a 'marker' on the source, such as READY or *.done.")
        if self.reject_to and posixpath.normpath(self.reject_to) == posixpath.normpath(self.path):
            raise SettingError("reject_to", "this is the source folder itself. Choose another.")
        return self


class DestinationSettings(Settings):
    path: FolderPattern = "."
    """The folder to deliver into; a local destination must name it. It may hold macros, and is created as needed."""
    name: NamePattern = "*"
    """The delivered file's name. `*` is its name after the steps."""
    flatten: bool = False
    """Put files from subfolders straight into `path`, and not into subfolders of the same names."""
    if_exists: Literal["error", "overwrite", "append", "skip", "number"] = "error"
    """What to do when the name is taken."""
    append_newline: Literal["none", "lf", "crlf", "nel"] = "none"
    """With `if_exists: append`, the line break to add first if the file does not end in one.
    `nel` is that of EBCDIC: byte 15, unless a step wrote the file in another kind of encoding."""
    keep_modified: bool = False
    """Give the file its source's modification time. A server's refusal is only a warning."""
    mode: Annotated[int, PlainValidator(_file_mode, json_schema_input_type=str)] | None = None
    """The permissions of delivered files, such as "0644", in a local or SFTP folder. By default a copy is no more
    readable than its source, and a file that is overwritten keeps its mode."""
    publish: Literal["rename", "direct"] = "rename"
    """Upload under a temporary name and rename, or write straight to the final name."""
    temp_path: FolderPattern | None = None
    """Another folder on the same file system for temporary files, if the receiver takes hidden ones."""
    temp_name: Annotated[OtherName, WithoutValues] | None = None
    """The temporary name, such as `*.part`, if hidden names are refused. `*` is the final name."""
    witness: bool = True
    """Keep one empty hidden file in the folder while delivering. Without it a crash can leave a doubt."""
    marker: OtherName | None = None
    """An empty file to create after each delivered one, such as `*.done`. `*` is the final name."""
    check_size: bool = True
    """Fail a file if the server's size differs from the number of bytes sent."""
    properties: dict[Annotated[str, Field(min_length=1)], Parameter] = {}  # noqa: RUF012
    """For a queue: application properties for each message, by name. They may hold macros."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.append_newline != "none" and self.if_exists != "append":
            raise SettingError("append_newline", "this needs 'if_exists: append'. Add that, or remove this.")
        for key in ("temp_path", "temp_name"):
            if self.publish == "direct" and getattr(self, key):
                raise SettingError(key, "'publish: direct' makes no temporary files. Remove one of them.")
        temp = self.temp_name
        if temp and "*" not in temp and not macros_in(temp) & {"SourceFileName", "Guid"}:
            raise SettingError("temp_name", "every file would get this same name. Use * or %Guid% in it.")
        return self


class SequenceSettings(Settings):
    start: int = Field(1, ge=1, le=10**15)
    """The first number, for a sequence that another tool began. A count that is already past it goes on."""


class TransferSettings(Settings):
    id: Annotated[str, AfterValidator(check_identifier)] | None = None
    """The transfer's name in the log. Default: its name. When you rename a transfer, put the old name here."""
    description: str = ""
    """What the transfer is for. The console, the API and alerts show it."""
    owner: Recipients | None = None
    """The mail addresses of those who answer for it. A monitor with `to_owners` sends them its events."""
    enabled: bool = True
    """With `false`, the transfer is not scheduled, watched or expected, and cannot be run."""
    group: str = ""
    """Decides which `teams` see the transfer. It is also the value of %TransferGroupName%."""
    timezone: TimeZone | None = None
    """The time zone of macros and of the schedule, such as Europe/Helsinki. Default: this machine's."""
    calendar: str | None = None
    """The calendar whose dates are no working days for a macro such as %Date-1wd%. Default: only weekends."""
    continuous: bool = False
    """Under `serve`, watch the source and send each file as soon as it is ready."""
    order: Literal["any", "name", "oldest", "newest"] = "any"
    """With any other value than `any`, files go one at a time in that order."""
    on_error: Literal["continue", "stop"] = "continue"
    """With `stop`, files go one at a time, and none overtakes one that has failed or is in doubt."""
    in_doubt: Literal["hold", "resend"] = "hold"
    """When it cannot be known whether a file arrived: wait for `resolve`, or risk a repeat."""
    not_after: Annotated[time | float, PlainValidator(_cut_off, json_schema_input_type=str)] | None = None
    """Hold a file that is not published by this time, such as "15:30", of the day on which it was found. Or
    a duration, such as 2d: hold a file that is older than that."""
    duplicates: Annotated[Duration, Field(gt=0)] | None = None
    """Hold a file whose content this transfer has sent within this period, such as 7d."""
    reply: ReplySettings | None = None
    """Each delivered file waits for an answer, which another transfer fetches. With `routes`, it is a route's."""
    retain: bool | Annotated[Duration, Field(gt=0)] = False
    """Keep what is delivered in the content store, for `fetch` and `replay`: `true`, or for a time such as 90d."""
    sequence: SequenceSettings | None = None
    """Where %Sequence% begins."""
    parallel: int | None = Field(None, ge=1, le=256)
    """Files in flight. Default: what suits both endpoints."""
    retries: int = Field(3, ge=0, le=100)
    """Further tries within one run after a passing fault. The pause starts at 0.5 s and doubles."""
    time_limit: Annotated[Duration, Field(gt=0)] | None = None
    """Stop a run cleanly after this long. The remaining files go with the next run."""

    def why_disabled(self, name: str) -> str | None:
        return None if self.enabled else f"{name} is disabled. To let it run, remove its 'enabled: false'."

    tests: list[SampleTest] = []  # noqa: RUF012
    """Sample files, and what must become of them. `ferrybus test` runs them."""
