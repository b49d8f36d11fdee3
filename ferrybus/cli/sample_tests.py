"""`ferrybus test`."""

from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

from ferrybus.cli import output
from ferrybus.cli.exit_codes import DONE, FAILED
from ferrybus.config.loading import read_config
from ferrybus.foundation.errors import ConfigError, Position, Problem, describe
from ferrybus.foundation.references import without_secrets
from ferrybus.foundation.text import count
from ferrybus.service.sample_tests.comparing import listed
from ferrybus.service.sample_tests.judging import Verdict, choose, run_tests
from ferrybus.service.sample_tests.junit import junit_xml

_LABELS = {"passed": "ok", "failed": "FAILED", "error": "ERROR"}


async def test(options: Namespace) -> int:
    verdicts: list[Verdict] = []
    if options.junit:
        options.junit.parent.mkdir(parents=True, exist_ok=True)
    try:
        with without_secrets():
            config = read_config(options.config, problems := list[Problem]())
            if problems:
                raise ConfigError(problems)
            transfers = choose(config, options.names)
            async for verdict in run_tests(config, transfers, update=options.update):
                verdicts.append(verdict)
                _show(verdict, as_json=options.json)
    except BaseException as error:  # or CI would show no report, an old one, or only the tests that passed
        verdicts += _as_verdicts(error, options.config)
        raise
    finally:
        if options.junit:
            options.junit.write_bytes(junit_xml(verdicts))
    bad = sum(each.state != "passed" for each in verdicts)
    if not options.json:
        if untested := [each.name for each in transfers if not each.settings.tests]:
            output.say(f"{count(len(untested), 'transfer')} without tests: {listed(untested)}", "warning")
        written = sum(len(each.written) for each in verdicts)
        summary = f"{count(len(verdicts), 'test')}: {len(verdicts) - bad:,} passed, {bad:,} failed"
        output.say(summary + (f"; wrote {count(written, 'file')}" if written else ""))
    return FAILED if bad else DONE


def _as_verdicts(error: BaseException, config: Path) -> list[Verdict]:
    whole = Problem(Position(str(config), 1), describe(error))
    problems = error.problems if isinstance(error, ConfigError) else [whole]
    return [Verdict("configuration", str(at), at.file, at.line, "error", [text]) for at, text in problems]


def _show(verdict: Verdict, *, as_json: bool) -> None:
    if as_json:
        output.say_json(asdict(verdict))
        return
    about = f"{verdict.file}:{verdict.line}" if verdict.problems else ", ".join(verdict.compared)
    level = "error" if verdict.problems else "info"
    output.say(f"{_LABELS[verdict.state]:6}  {verdict.transfer}: {verdict.test} ({about})", level)
    for text in (*verdict.problems, *verdict.remarks):
        for line in text.split("\n"):
            output.say(f"        {line}")
