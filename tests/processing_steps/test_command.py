import os
from dataclasses import replace

import pytest
from pydantic import ValidationError

from ferrybus.foundation.errors import SettingError, Stopped
from ferrybus.processing_steps import File, StepError
from tests.processing_steps.running import context_for, make_step, run_step
from tests.support import project as support

project = support.project  # the fixture


@pytest.fixture
def pipe(tmp_path):
    def run(command, content=b"abc", called="a.txt", context=None, **values):
        step = make_step("command", tmp_path, {"command": command} | values)
        return run_step(step, File.of(called, content), context)

    return run


def test_a_file_larger_than_any_pipe_goes_through(pipe):
    output = pipe("tr a-z A-Z", b"abc" * 2**20, name="*.up")
    assert (output.name, output.read()) == ("a.up", b"ABC" * 2**20)


def test_macros_stay_one_argument_and_other_percent_signs_stay_text(pipe):
    command = ["printf", "%s|%s", "%SourceFileName%%SourceFileExtension%", "%Date%"]
    assert pipe(command, b"", "a b;$(c)%Year%.txt").read() == b"a b;$(c)%Year%.txt|2008-08-26"


def test_a_name_never_becomes_an_option(pipe):
    with pytest.raises(StepError, match="'-n' would be taken for an option"):
        pipe(["basename", "%SourceFileName%"], b"", "-n.txt")
    assert pipe(["basename", "--", "%SourceFileName%"], b"", "-n.txt").read() == b"-n\n"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("sort | uniq", "needs a shell"),
        (["sh", "-c", "cat %SourceFileName%"], "shell syntax"),
        (["./%SourceFileName%"], "takes no macro"),
        (["cat", "%SourceFilName%"], "not a macro"),
        (["no-such-program"], "no program"),
        ([], "at least 1"),
    ],
)
def test_a_command_that_cannot_work_is_refused_by_the_check(tmp_path, command, cause):
    with pytest.raises((ValidationError, SettingError), match=cause):
        make_step("command", tmp_path, {"command": command})


@pytest.mark.parametrize("size", [3, 2**21])
def test_unread_input_fails_even_if_it_fits_in_the_pipe(pipe, size):
    with pytest.raises(StepError, match="without reading the whole file"):
        pipe(["echo", "done"], bytes(size))
    assert pipe(["echo", "done"], bytes(size), unread_input="ignore").read() == b"done\n"


def test_empty_output_is_a_setting(pipe, tmp_path):
    with pytest.raises(StepError, match="wrote nothing"):
        pipe("tr -d abc")
    assert pipe("tr -d abc", if_empty="deliver").read() == b""
    step = make_step("command", tmp_path, {"command": "tr -d abc", "if_empty": "drop"})
    assert list(step.process(File.of("a", b"abc"), context_for())) == []


def test_endless_output_and_endless_work_are_ended(pipe):
    with pytest.raises(StepError, match="max_size"):
        pipe("yes", max_size="1MiB")
    with pytest.raises(StepError, match=r"did not end within 0\.1 s"):
        pipe("sleep 600", timeout="100ms")


def test_a_stop_ends_the_program(pipe, tmp_path):
    def check_stop():
        if (tmp_path / "pid").exists():
            raise Stopped("stopped")

    context = replace(context_for(), check_stop=check_stop)
    with pytest.raises(Stopped):
        pipe(["sh", "-c", "echo $$ > new; mv new pid; exec sleep 600"], context=context)
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


def test_a_failure_delivers_nothing_and_quotes_the_program_without_secrets(project, monkeypatch):
    for name, value in {"A": "first-secret", "B": "second-secret", "C": "third-secret", "BIN": "."}.items():
        monkeypatch.setenv(name, value)
    script = '#!/bin/sh\ncat\necho "no $FERRYBUS_FILE_NAME: $KEY ${1#*=} [$C]" >&2\nexit 3\n'
    project.write("convert.sh", script).chmod(0o755)
    step = '{type: command, command: ["${BIN}/convert.sh", "--key=${B}"], env: {KEY: "${A}"}}'
    project.configure(extra=f"steps: [{step}]")
    project.write("in/a.txt")
    outcome = project.ferrybus("run", "t")
    said = outcome.out + outcome.err
    assert "./convert.sh ended with exit code 3. It said: no a.txt: ******** ******** []" in said
    assert "-secret" not in said + project.ferrybus("events", "--all", "--json").out
    assert (outcome.code, project.names("in"), project.names("out")) == (1, ["a.txt"], [])
