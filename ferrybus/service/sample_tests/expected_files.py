"""A test's `output`: which expected file stands for which delivery, and writing them for `--update`."""

import os
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from ferrybus.foundation.errors import UsageError
from ferrybus.foundation.names import split_extension
from ferrybus.foundation.text import count
from ferrybus.foundation.yaml_file import shown_path
from ferrybus.processing_steps import File
from ferrybus.service.sample_tests.comparing import compare, listed
from ferrybus.transfer.rehearsal.rehearse import Delivered
from ferrybus.transfer.rehearsal.samples import files_in, on_disk

_DIFFERENCES_SHOWN = 3  # of one test


class ExpectedFiles:
    """Of all the tests of one command."""

    def __init__(self, *, update: bool, protected: Collection[Path]) -> None:
        """`protected` are the samples and the configuration's files, which no update may replace."""
        self._update = update
        self._protected = {each.resolve() for each in protected} if update else set()
        self._settled: set[Path] = set()  # an earlier test needs these as they are

    def judge(self, output: Path, delivered: Sequence[Delivered], written: list[str]) -> Iterator[str]:
        """What is wrong. `written` gets the files that were updated."""
        if not delivered:
            yield f"nothing was delivered to compare with {shown_path(output)}. If that is right, write 'name: []'."
            return
        pairs, wrong = self._pairs(output, delivered), []
        for path, each in pairs:
            lines = compare(on_disk(path), each.file) if path.is_file() else None
            if lines != [] and self._update and path not in self._settled:
                self._write(path, each.file)
                written.append(shown_path(path))
            elif lines is None:
                wrong.append([f"there is no {shown_path(path)}. `ferrybus test --update` writes it."])
            elif lines:
                whose = f" for {each.destination.key}" if each.destination.key else ""
                shared = ", which another test or route expects as it is" if self._update else ""
                wrong.append([f"{each.path}{whose} differs from {shown_path(path)}{shared}", *lines])
            self._settled.add(path)
        for lines in wrong[:_DIFFERENCES_SHOWN]:
            yield "\n  ".join(lines)
        if rest := wrong[_DIFFERENCES_SHOWN:]:
            yield f"and {count(len(rest), 'more file')}"
        used = {path for path, _ in pairs}
        if output.is_dir() and (
            stale := [name for name, path in files_in(output).items() if path not in used]
        ):
            yield f"not delivered, but in {shown_path(output)}: {listed(stale)}. Delete what is no longer expected."

    def _pairs(self, output: Path, delivered: Sequence[Delivered]) -> list[tuple[Path, Delivered]]:
        """One file stands for what each destination gets. A folder has a subfolder for each, if there are several."""
        destinations = Counter(each.destination.key for each in delivered)
        one_each = max(destinations.values()) == 1
        are_alike = one_each and len({each.file.sha256 for each in delivered}) == 1
        if output.is_file() and not one_each:
            raise UsageError(
                f"{count(len(delivered), 'file')} were delivered, but {shown_path(output)} is one file. "
                "Name a folder in 'output'."
            )
        if output.is_file() or (are_alike and not output.is_dir()):
            return [(output, each) for each in delivered]
        pairs: dict[Path, Delivered] = {}
        repeats = Counter[Path]()
        for each in delivered:
            path = first = output / (each.destination.key if len(destinations) > 1 else "") / each.path
            while path in pairs:  # messages can share a name
                repeats[first] += 1
                path = first.with_name(f"_{repeats[first]}".join(split_extension(first.name)))
            pairs[path] = each
        return list(pairs.items())

    def _write(self, path: Path, file: File) -> None:
        real = path.resolve()
        if not self._protected.isdisjoint({real, *real.parents}):
            raise UsageError(
                f"{shown_path(path)} is a sample or part of the configuration, so it is not written. Change 'output'."
            )
        real.parent.mkdir(parents=True, exist_ok=True)
        draft = real.with_name(f".ferrybus-{os.getpid()}")
        try:
            with draft.open("wb") as writer:
                writer.writelines(file.chunks())
            draft.replace(real)
        finally:
            draft.unlink(missing_ok=True)
