"""Running the tests of some transfers, and saying of each whether it passed."""

import fnmatch
import posixpath
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from ferrybus.bus.sqlite.store import SqliteStore
from ferrybus.bus.store import LogStore
from ferrybus.config.files import texts_in
from ferrybus.config.model import Config, TransferConfig
from ferrybus.foundation.connection_data import fill
from ferrybus.foundation.errors import FerrybusError, UsageError, describe, require_known
from ferrybus.foundation.globs import composed
from ferrybus.foundation.macros import MacroValues, expand
from ferrybus.foundation.redaction import explain
from ferrybus.foundation.references import Resolved
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import local_path
from ferrybus.foundation.validation import find_values
from ferrybus.foundation.yaml_file import Section, shown_path
from ferrybus.service.sample_tests.comparing import listed
from ferrybus.service.sample_tests.expected_files import ExpectedFiles
from ferrybus.transfer.definition import Transfer
from ferrybus.transfer.rehearsal.rehearse import Delivered, Outcome, Rehearsal
from ferrybus.transfer.rehearsal.settings import SampleTest

# Outside the steps that run, these decide what a test delivers. A host or a folder does not.
_SHAPING_KEYS = {
    *("group", "order", "sequence", "tests", "timezone", "when"),
    *("batch", "exclude", "marker", "mask", "match", "set", "subfolders"),
    *("append_newline", "armor", "extension", "flatten", "if_exists", "name"),
}


@dataclass
class Verdict:
    transfer: str
    test: str
    file: str  # in which the test is written
    line: int
    state: Literal["passed", "failed", "error"] = "passed"  # `error`: it could not be run or compared
    problems: list[str] = field(default_factory=list)
    compared: list[str] = field(default_factory=list)  # the test's keys
    left_out: list[str] = field(default_factory=list)  # the types of steps
    notes: list[str] = field(default_factory=list)
    written: list[str] = field(default_factory=list)
    seconds: float = 0

    @property
    def remarks(self) -> list[str]:
        """All that a person should know of it, even if it has passed."""
        left_out = [f"left out: {', '.join(self.left_out)}"] if self.left_out else []
        return [*left_out, *self.notes, *([f"wrote {listed(self.written)}"] if self.written else [])]


def choose(config: Config, patterns: Sequence[str]) -> list[TransferConfig]:
    """The transfers with those names or globs, or all. Raises UsageError where there would be nothing to test."""
    chosen: dict[str, TransferConfig] = {}
    for pattern in patterns or ["*"]:
        found = {name: config.transfers[name] for name in fnmatch.filter(config.transfers, pattern)}
        if patterns and not found:
            require_known("transfer", pattern, config.transfers)
        if not any(each.settings.tests for each in found.values()):
            lacking = f"'{pattern}' has no" if patterns else "no transfer has"
            raise UsageError(
                f"{lacking} 'tests'. Add some, as in: tests: [{{input: in.xml, output: out.xml}}]"
            )
        chosen |= found
    return list(chosen.values())


async def run_tests(
    config: Config, transfers: Sequence[TransferConfig], *, update: bool
) -> AsyncIterator[Verdict]:
    samples = [
        _path(test.input, test, name)
        for name, each in config.transfers.items()
        for test in each.settings.tests
    ]
    expected = ExpectedFiles(update=update, protected=[*samples, *map(Path, config.as_read.contents)])
    with TemporaryDirectory(prefix="ferrybus-test-") as folder:
        log = await SqliteStore.open(Path(folder))
        try:
            for transfer in transfers:
                mistake = next(_obstacles(transfer), "") if transfer.settings.tests else ""
                for index in range(len(transfer.settings.tests)):
                    yield await _run_test(config, transfer, index, mistake, expected, log, Path(folder))
        finally:
            await log.close()


def _obstacles(own: TransferConfig) -> Iterator[str]:
    """Or a made-up value would pass for the real one, and a missing stylesheet for the failure that a test expects."""
    running = [each for each in own.all_steps if each.step.in_tests == "run"]
    shaping = [(each.section, key) for each in running for key in each.section]
    shaping += [(section, key) for section in _sections(own) for key in section if key in _SHAPING_KEYS]
    for section, key in shaping:
        for _, text in texts_in(section[key]):
            if isinstance(text, Resolved) and text.reason:
                yield f"{section.where(key)}: {key}: the result depends on this, but {text.reason}"
    for each in running:
        try:
            for _, secret in find_values(Secret, each.step.settings):
                secret.reveal()
            each.step.check()
        except Exception as error:
            yield f"{each.section.position}: {each.type}: {explain(error, each.step.settings)}"


def _sections(own: TransferConfig) -> Iterator[Section]:
    """Those of the source and the destinations come with each member's data filled in."""
    yield own.section
    yield from (each.section for each in own.all_steps)
    sides = [(own.section["source"], end) for end, _ in own.sources.values()]
    for route in own.routes.values():
        yield route.section
        sides += [(route.section["destination"], end) for end, _ in route.destinations.values()]
    yield from (fill(section, end.name, end.data, []) or section for section, end in sides)


async def _run_test(
    config: Config,
    own: TransferConfig,
    index: int,
    mistake: str,
    expected: ExpectedFiles,
    log: LogStore,
    scratch: Path,
) -> Verdict:
    test, started = own.settings.tests[index], time.monotonic()
    sample, position = _path(test.input, test, own.name), own.section["tests"].positions[index]
    shown = shown_path(sample)
    is_repeat = any(each.input == test.input for each in own.settings.tests[:index])
    verdict = Verdict(
        own.name, f"{shown} (test {index + 1})" if is_repeat else shown, position.file, position.line
    )
    try:
        if mistake:
            raise UsageError(mistake)
        transfer = _part(config, own, test, verdict.notes)
        with closing(Rehearsal(transfer, test.at, log, scratch)) as rehearsal:
            _judge(verdict, test, own, await rehearsal.run(sample), expected)
        verdict.state = "failed" if verdict.problems else "passed"
        keys = ("output", "name", "route", "fails", "needs_approval")
        verdict.compared = [key for key in keys if key in test.model_fields_set]
    except (FerrybusError, OSError) as error:
        verdict.state, verdict.problems = "error", [describe(error)]
    verdict.seconds = round(time.monotonic() - started, 3)
    return verdict


def _judge(
    verdict: Verdict, test: SampleTest, own: TransferConfig, outcome: Outcome, expected: ExpectedFiles
) -> None:
    others = {each.destination.route.name for each in outcome.delivered}.difference(test.route or own.routes)
    delivered = [each for each in outcome.delivered if each.destination.route.name not in others]
    verdict.left_out = outcome.skipped
    verdict.problems += _unmet(test, own, outcome, delivered)
    if verdict.problems:  # an update must not make the result of a wrong route or a failure the expected one
        return
    verdict.notes += [f"failed as expected: {each}" for each in islice(outcome.errors, 1)]
    verdict.notes += [f"not compared: what goes to {listed(sorted(others))}"] if others else []
    if test.output:
        verdict.problems += expected.judge(_path(test.output, test, own.name), delivered, verdict.written)


def _path(pattern: str, test: SampleTest, transfer: str) -> Path:
    return Path(local_path(expand(pattern, MacroValues(test.at, transfer)), test.config_folder))


def _part(config: Config, own: TransferConfig, test: SampleTest, notes: list[str]) -> Transfer:
    """The transfer, narrowed to the test's member."""
    for route in test.route or ():
        require_known("route", route, [name for name in own.routes if name])
    parts = {each.member: each for each in config.parts(own.name)}
    first = next(iter(parts.values()))
    if test.member is None:
        notes += [f"tested with the member {first.member}"] if len(parts) > 1 else []
        return first
    members = {*parts, *(each.member for each in first.destinations.values())} - {""}
    require_known("member", test.member, sorted(members))
    if test.member in parts:
        return parts[test.member]
    # A group without that member stays, as its route still takes part in the choice.
    narrowed = {each.route for each in first.destinations.values() if each.member == test.member}
    kept = {
        key: each
        for key, each in first.destinations.items()
        if each.route not in narrowed or each.member == test.member
    }
    return replace(first, destinations=kept)


def _unmet(
    test: SampleTest, own: TransferConfig, outcome: Outcome, delivered: list[Delivered]
) -> Iterator[str]:
    if outcome.errors and not test.fails:
        yield from islice(outcome.errors, 3)
        return
    if test.fails and not outcome.errors:
        yield "expected it to fail, but it passed every step."
    elif isinstance(test.fails, str) and not any(
        test.fails.casefold() in each.casefold() for each in outcome.errors.values()
    ):
        yield f"expected an error with '{test.fails}', got: {next(iter(outcome.errors.values()))}"
    if test.route:
        took = [name for name in own.routes if name in outcome.routes]
        strays = [name for name in took if name not in test.route and own.routes[name].route.settings.when]
        if strays or not set(test.route) <= set(took):
            yield f"expected the route {listed(test.route)}, but it took {listed(took) if took else 'none'}."
            return
    if test.needs_approval not in (None, outcome.needs_approval):
        wanted = "approval, but it needs none" if test.needs_approval else "no approval, but it does"
        yield f"expected it to need {wanted}."
    if test.name is not None:
        has_folders = any("/" in each for each in test.name)
        names = sorted(
            {composed(each.path if has_folders else posixpath.basename(each.path)) for each in delivered}
        )
        if names != sorted(set(map(composed, test.name))):
            yield f"expected the name {listed(sorted(test.name))}, got {listed(names)}"
