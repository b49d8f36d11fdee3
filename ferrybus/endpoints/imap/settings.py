"""The settings of `imap`."""

import itertools
import re
from collections.abc import Iterator
from glob import escape
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ferrybus.endpoints.mail.settings import ServerSettings
from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.globs import any_of, check_glob
from ferrybus.foundation.macros import macros_in
from ferrybus.foundation.settings import Duration, OneOrMany, Settings, Size


def _fixed(text: str) -> str:
    if not text or not text.isprintable() or macros_in(text):
        raise ValueError("write one line without macros.")
    return text


def _folder(text: str) -> str:
    return "INBOX" if _fixed(text).upper() == "INBOX" else text


def _sender(text: str) -> str:
    if not re.fullmatch(r"[^\s<>,;@]+@[^\s<>,;@]+", text):
        raise ValueError(
            "write an address, such as billing@acme.example or *@acme.example, or a list of them."
        )
    return text


def _name(glob: str) -> str:
    if glob.startswith("!"):
        raise ValueError("put the names to leave out in 'exclude', without the '!'.")
    return check_glob(_fixed(glob))


def _after(value: Any) -> Any:
    if value != "delete" and not (isinstance(value, dict) and list(value) == ["move_to"]):
        raise ValueError("write delete or {move_to: FOLDER}.")
    return value


Folder = Annotated[str, AfterValidator(_folder)]
Names = OneOrMany[Annotated[str, AfterValidator(_name)]]


class MoveTo(Settings):
    move_to: Folder
    """A folder of the mailbox. It is created if it is missing."""


class ImapSettings(ServerSettings):
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    """Default: 993, or 143 with `tls: starttls`."""
    tls: Literal["implicit", "starttls"] = "implicit"
    """How the connection is encrypted. The server's certificate is always verified."""
    user: Annotated[str, AfterValidator(_fixed)]
    """The name to log in with. With a token, it is the mailbox's address."""
    folder: Folder = "INBOX"
    """The folder to read, as the server spells it."""
    senders: OneOrMany[Annotated[str, AfterValidator(_sender)]] | None = Field(
        None, alias="from", min_length=1
    )
    """Take only mail from these addresses, such as `*@acme.example`. Anyone can forge a sender."""
    subject: OneOrMany[Annotated[str, AfterValidator(_fixed)]] | None = Field(None, min_length=1)
    """Take only mail whose whole subject fits one of these, in any letter case. `*` stands for any text."""
    match: Names | None = Field(None, min_length=1)
    """Globs for the names of the attachments to take. Default: all."""
    exclude: Names | None = None
    """Globs for the names to leave, whatever `match` says."""
    inline_images: bool = False
    """Also take the images that the mail's text shows, such as logos."""
    after: Annotated[Literal["delete"] | MoveTo, BeforeValidator(_after)] | None = None
    """What becomes of a mail once all of its files are delivered: delete or {move_to: FOLDER}. A source needs it."""
    reject_to: Folder | None = None
    """The folder for a mail that has no file to take, or one that cannot go. Default: it stays where it is."""
    max_message_size: Annotated[Size, Field(gt=0)] = Field(default="35MiB", validate_default=True)
    """A larger mail fails without being downloaded. A mail is held in memory."""
    poll_every: Annotated[Duration, Field(ge=0.05)] = 30.0
    """With `continuous`, how often to look for new mail."""

    @model_validator(mode="after")
    def _leaves_the_folder(self) -> Self:
        for key, target in (("after", self.move_to), ("reject_to", self.reject_to)):
            if target and target.casefold() == self.folder.casefold():
                raise SettingError(key, "this is the folder that is read. Choose another.")
        return self

    @property
    def port_number(self) -> int:
        return self.port or (993 if self.tls == "implicit" else 143)

    @property
    def move_to(self) -> str | None:
        return self.after.move_to if isinstance(self.after, MoveTo) else None


class Selection:
    """Which mail and which attachments the settings take."""

    def __init__(self, settings: ImapSettings) -> None:
        self.settings = settings
        self._senders = settings.senders or ["*@*"]
        self._subjects = [" ".join(each.split()) for each in settings.subject or ["*"]]
        self._is_sender = any_of(settings.senders or ["*"])
        # Subjects are full of brackets and question marks, so only `*` is special.
        self._is_subject = any_of(["*".join(map(escape, each.split("*"))) for each in self._subjects])
        self._is_wanted, self._is_excluded = any_of(settings.match or ["*"]), any_of(settings.exclude or [])

    def takes_mail(self, sender: str, subject: str) -> bool:
        return self._is_sender(sender) and self._is_subject(subject)

    def takes_file(self, name: str) -> bool:
        return self._is_wanted(name) and not self._is_excluded(name)

    def common_mail(self, other: "Selection") -> tuple[str, str] | None:
        """The sender and subject of a mail that both would take."""
        senders = filter(self._is_sender, filter(other._is_sender, _blends(self._senders, other._senders)))
        subjects = filter(
            self._is_subject, filter(other._is_subject, _blends(self._subjects, other._subjects))
        )
        return next(zip(senders, subjects, strict=False), None)


def _blends(some: list[str], others: list[str]) -> Iterator[str]:
    """If any text fits a pattern of each, one of these does."""
    for one, other in itertools.product(some, others):
        yield from (one.replace("*", "x"), other.replace("*", "x"))
        a, b = one.split("*"), other.split("*")
        yield "x".join([max(a[0], b[0], key=len), *a[1:-1], *b[1:-1], max(a[-1], b[-1], key=len)])
