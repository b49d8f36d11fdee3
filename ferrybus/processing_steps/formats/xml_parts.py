"""Cutting XML between records, without changing a byte. Importing this loads lxml."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from xml.parsers import expat

from ferrybus.processing_steps.base import CHUNK_SIZE, BadContent, File, StepContext, StepError
from ferrybus.processing_steps.formats.limits import MAX_RECORD, record_too_long, shown
from ferrybus.processing_steps.validate_xml import require_well_formed


def xml_parts(
    file: File, record: str | None, firsts_of: Callable[[Iterable[int]], list[int]], context: StepContext
) -> Iterator[Iterator[bytes]]:
    """Each part has all that stands before the first record, and all that follows the last."""
    require_well_formed(file, context)
    finder = _Finder(record)
    firsts = firsts_of(finder.starts(file))
    if not firsts:
        if record and finder.has_children:
            raise BadContent(f"the file has no element '{record}', which 'record' names.")
        yield file.chunks()
        return
    if len(firsts) > 1 and firsts[0] + file.size - finder.end > MAX_RECORD:
        raise record_too_long("what surrounds the records")
    for start, end in zip(firsts, [*firsts[1:], finder.end], strict=True):
        yield chain(_bytes(file, 0, firsts[0]), _bytes(file, start, end), _bytes(file, finder.end, file.size))


def _bytes(file: File, start: int, end: int) -> Iterator[bytes]:
    with file.open() as reader:
        reader.seek(start)
        for at in range(start, end, CHUNK_SIZE):
            yield reader.read(min(CHUNK_SIZE, end - at))


class _Finder:
    """lxml does not tell where in the bytes an element is, so expat reads what the safe parser has accepted."""

    def __init__(self, record: str | None) -> None:
        self._is_named = record is not None
        self._name = (record or "").rpartition(":")[2]
        self._depth = self._record_depth = 0
        self._found: list[int] = []
        self.has_children = False
        self.end = 0  # where the first tag after the last record begins
        self._parser = expat.ParserCreate()
        self._parser.StartElementHandler = self._start
        self._parser.EndElementHandler = self._end
        self._parser.EntityDeclHandler = self._entity

    def starts(self, file: File) -> Iterator[int]:
        try:
            for chunk in chain(file.chunks(), [b""]):
                self._parser.Parse(chunk, not chunk)
                yield from self._found
                self._found.clear()
        except (expat.ExpatError, ValueError, LookupError) as error:
            raise StepError(
                f"it cannot be split ({error}). Convert it to UTF-8 with the step 'encoding'."
            ) from None

    def _start(self, name: str, _: object) -> None:
        self._depth += 1
        if self._depth > self._record_depth > 0 and not self.end:
            return
        name = name.rpartition(":")[2]
        if self._depth == 2:
            self.has_children = True
            self._name = self._name or name
        if name == self._name and self._depth > 1:
            if self.end:
                raise StepError(
                    f"line {self._parser.CurrentLineNumber}: this {shown(name)} does not directly follow the one "
                    "before it, so the parts would repeat or lose something. Name their parent in 'record'."
                )
            self._record_depth = self._depth
            self._found.append(self._parser.CurrentByteIndex)
        elif self._record_depth:
            if not self._is_named:
                raise StepError(
                    "the root has elements of several names. Name the records' element in 'record'."
                )
            self.end = self.end or self._parser.CurrentByteIndex

    def _end(self, _: str) -> None:
        if self._depth < self._record_depth and not self.end:
            self.end = self._parser.CurrentByteIndex
        self._depth -= 1

    def _entity(self, name: str, is_parameter: bool, value: str | None, *_: object) -> None:
        if "<" in (value or ""):
            raise BadContent(
                f"the entity {shown(name)} holds markup, so the file cannot be cut. Write it out."
            )
