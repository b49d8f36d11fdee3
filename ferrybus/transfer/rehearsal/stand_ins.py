"""What takes the place of the partners, the content store and the steps that a test must not run."""

import asyncio
import posixpath
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from itertools import count

from ferrybus.bus.content import ContentStore
from ferrybus.endpoints import Entry, Exists, FolderEndpoint, Missing, Outgoing, SendingEndpoint
from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.macros import MacroValues
from ferrybus.foundation.settings import Settings
from ferrybus.processing_steps import File, Output, Step, StepContext
from ferrybus.transfer.content.payload import window
from ferrybus.transfer.content.scratch import Scratch

_MODIFIED_NS = 10**18 + 1  # long ago, and precise, so that nobody waits for a file to settle
_IDENTITIES = count()


async def chunks_of(*files: File) -> AsyncGenerator[bytes, None]:
    for file in files:
        for chunk in file.chunks():
            yield chunk


class ScratchContent(ContentStore):
    """Holds bytes until its scratch space is closed. Nothing is synced, and nothing has a name on disk."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch, self._turn = scratch, asyncio.Lock()
        self._files: dict[str, File] = {}

    async def hold(self, *streams: AsyncIterator[bytes]) -> File:
        joined = (chunk for each in streams async for chunk in each)
        async with self._turn:
            return await self._scratch.take("", joined)

    async def put(self, holder: str, chunks: AsyncIterator[bytes]) -> str:
        file = await self.hold(chunks)
        self._files[file.sha256] = file
        return file.sha256

    def read(self, holder: str, sha256: str) -> AsyncGenerator[bytes, None]:
        return chunks_of(self._files[sha256])

    async def holders(self, parent: str) -> list[str]:
        return []

    async def has(self, holder: str) -> bool:
        return True

    async def release(self, holder: str) -> None:
        pass


class ScratchFolders(FolderEndpoint):
    """A partner's folders. Whatever a path says, it leads nowhere but into `files`."""

    def __init__(self, label: str, content: ScratchContent) -> None:
        super().__init__(Settings())
        self._label, self._content = label, content
        self.files: dict[str, File] = {}
        self._identities: dict[str, str] = {}

    @property
    def address(self) -> str:
        return f"test://{self._label}"

    def absolute(self, path: str) -> str:
        return posixpath.normpath(f"/{path.lstrip('/')}")

    def put(self, path: str, file: File) -> None:
        self.files[path], self._identities[path] = file, str(next(_IDENTITIES))

    async def list(self, folder: str) -> Sequence[Entry]:
        prefix = folder.rstrip("/") + "/"
        names = {path[len(prefix) :].partition("/")[0] for path in self.files if path.startswith(prefix)}
        return [self._entry(prefix + name) for name in sorted(names)]

    async def stat(self, path: str) -> Entry:
        self._file(path)
        return self._entry(path)

    async def read(
        self, path: str, *, offset: int = 0, size: int | None = None
    ) -> AsyncGenerator[bytes, None]:
        async with aclosing(window(chunks_of(self._file(path)), offset)) as chunks:
            async for chunk in chunks:
                yield chunk

    async def write(self, path: str, chunks: AsyncIterator[bytes], *, replace: bool) -> int:
        self._require_free(path, replace)
        self.put(path, await self._content.hold(chunks))
        return self.files[path].size

    async def append(self, path: str, chunks: AsyncIterator[bytes]) -> None:
        self.files[path] = await self._content.hold(chunks_of(self._file(path)), chunks)

    async def rename(self, source: str, target: str, *, replace: bool) -> None:
        self._file(source)
        self._require_free(target, replace)
        self.files[target], self._identities[target] = self.files.pop(source), self._identities.pop(source)

    async def remove(self, path: str) -> None:
        self._file(path)
        del self.files[path]

    async def is_being_written(self, path: str) -> bool:
        return False

    async def sync_folder(self, path: str) -> bool:
        return True

    def _entry(self, path: str) -> Entry:
        if (file := self.files.get(path)) is None:
            return Entry(posixpath.basename(path), kind="folder")
        return Entry(posixpath.basename(path), file.size, _MODIFIED_NS, identity=self._identities[path])

    def _file(self, path: str) -> File:
        if path not in self.files:
            raise Missing("no such file")
        return self.files[path]

    def _require_free(self, path: str, replace: bool) -> None:
        if path in self.files and not replace:
            raise Exists("the name is taken")


class ScratchReceiver(SendingEndpoint):
    """A queue, an API or a mail address. It has the real one's limit and macros, which need no partner."""

    def __init__(self, label: str, content: ScratchContent, real: SendingEndpoint) -> None:
        super().__init__(real.settings)
        self._label, self._content, self._real = label, content, real
        self.files: list[File] = []

    @property
    def address(self) -> str:
        return f"test://{self._label}"

    @property
    def largest_body(self) -> int | None:
        return self._real.largest_body

    def fill(self, macros: MacroValues) -> Mapping[str, str]:
        return self._real.fill(macros)

    async def submit(self, outgoing: Outgoing) -> None:
        self.files.append(replace(await self._content.hold(outgoing.chunks()), name=outgoing.name))

    async def probe_sending(self) -> None:
        pass


class SkippedStep(Step):
    """It is no `Approve`, so it holds no file, and it waits for no signature."""

    def __init__(self, step: Step) -> None:
        super().__init__(step.settings)
        self._step = step

    def process(self, file: File, context: StepContext) -> Iterable[File | Output]:
        return self._step.stand_in(file, context)


class UntestableStep(Step):
    """Ends the test, if the sample gets this far. That is no failure of the sample's."""

    def __init__(self, why: str, obstacles: list[str]) -> None:
        super().__init__(Settings())
        self._why, self._obstacles = why, obstacles

    def process(self, file: File, context: StepContext) -> Iterable[File | Output]:
        self._obstacles.append(self._why)
        raise FerrybusError(self._why)


def step_for_test(label: str, step: Step, obstacles: list[str]) -> Step:
    """The one rule for steps: `in_tests` decides, and a step that nobody has vouched for never runs."""
    if step.in_tests == "skip":
        return SkippedStep(step)
    if step.in_tests is None:
        advice = "Give it 'in_tests: run' if it only changes the file, or else 'in_tests: skip'."
        return UntestableStep(f"{label} may have side effects. {advice}", obstacles)
    return step
