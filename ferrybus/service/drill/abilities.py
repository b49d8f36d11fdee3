"""Finding out what a server allows, by trying each thing on made-up files."""

import posixpath
import time
from collections.abc import Awaitable
from dataclasses import dataclass, field

from ferrybus.endpoints import EndpointError
from ferrybus.service.drill.scratch import Scratch, made_up, refusal_of, unless_refused

HOUR_NS = 3600 * 10**9
_PRECISION_NS = 61 * 10**9  # some listings show only minutes


@dataclass
class Abilities:
    allows: dict[str, bool] = field(default_factory=dict)
    refusals: dict[str, str] = field(default_factory=dict)  # why not, in the server's words
    clock_offset: float | None = None  # seconds that the server's clock is ahead

    def deny(self, name: str, reason: str) -> None:
        self.allows[name], self.refusals[name] = False, reason

    async def attempt(self, name: str, act: Awaitable[object], otherwise: str = "") -> bool:
        """An act that returns False was accepted without having its effect, which `otherwise` puts in words."""

        async def checked() -> None:
            if await act is False:
                raise EndpointError(otherwise)

        if refusal := await refusal_of(checked()):
            self.refusals[name] = str(refusal.__cause__ or refusal)
        self.allows[name] = refusal is None
        return refusal is None


async def find_abilities(scratch: Scratch) -> Abilities:
    """Raises if the account cannot write there at all."""
    found, connection, content = Abilities(), scratch.connection, made_up("probe", 2)
    one, other, moved = (scratch.path(scratch.new_name()) for _ in range(3))

    async def is_listed() -> bool:
        return posixpath.basename(one) in await connection.names(scratch.folder)

    async def is_found() -> bool:
        entry = await connection.endpoint.stat(one)
        if entry.modified_ns:
            found.clock_offset = round(entry.modified_ns / 1e9 - written_at, 1)
        return entry.kind == "file"

    async def reads_back() -> bool:
        return await scratch.read(one) == content

    async def appends() -> bool:
        await scratch.append(one, content)
        return not found.allows["read"] or await scratch.read(one) == content * 2

    async def sets_time() -> bool:
        await connection.set_modified(one, wanted := time.time_ns() - HOUR_NS)
        entry = await connection.peek(one)
        return not (entry and entry.modified_ns) or abs(entry.modified_ns - wanted) < _PRECISION_NS

    async def keeps_taken_name() -> bool:
        return await refusal_of(scratch.rename(one, other)) is not None

    await scratch.write(one, content)
    written_at = time.time()
    await found.attempt("list", is_listed(), "a new file is not in the listing")
    await found.attempt("stat", is_found(), "a new file is not shown as a file")
    await found.attempt("read", reads_back(), "other bytes came back")
    await found.attempt("hidden_names", scratch.write(scratch.path(f".{scratch.new_name()}"), b""))
    await found.attempt("append", appends(), "the file did not grow by what was sent")
    await found.attempt("sync", connection.sync_folder(scratch.folder), "it is not offered, or turned off")
    await found.attempt("set_times", sets_time(), "the time did not change")
    if await found.attempt("rename", scratch.rename(one, moved)):
        one = moved
    with unless_refused():
        await scratch.write(other, content)
    await found.attempt("rename_without_replacing", keeps_taken_name(), "it replaced a file")
    if not found.allows["rename"]:  # an endpoint that looks first has not even asked
        found.deny("rename_without_replacing", found.refusals["rename"])
    with unless_refused():
        await scratch.write(one, content, replace=True)
    replaces = await found.attempt("replacing_rename", scratch.rename(one, other, replace=True))
    if replaces and connection.type == "ftp":
        found.deny("rename_without_replacing", "FTP has only the one rename, so ferrybus looks first")
    await found.attempt("remove", scratch.remove(other), "the file was not there")
    return found
