"""A locale in which Python cannot spell a local name."""

import os

from tests.support.project import transfer

ASCII = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0"}


def in_ascii_locale(project, *arguments):
    process = project.start(*arguments, env=ASCII)
    _, errors = process.communicate()
    return process.returncode, errors


def test_each_local_name_that_cannot_be_spelt_is_reported_at_its_line(project):
    text = transfer(
        path="sisään", source="match: ä*", to="ulös", extra="steps: [{type: xslt, stylesheet: ä.xsl}]"
    )
    project.write(
        "ferrybus.yaml", "transfers:\n" + transfer("u", path="sisään", source="match: ä*", to="ulös")
    )
    project.write("more.yaml", "include: lisää/*.yaml\ntransfers:\n" + text)
    for name, lines in (("ferrybus.yaml", [5, 7, 10]), ("more.yaml", [1, 12])):
        code, errors = in_ascii_locale(project, "check", "-c", name)
        mistakes = errors.splitlines()[:-1]
        assert code == 2
        assert [int(each.split(":")[1]) for each in mistakes] == lines
        assert all(each.endswith("with LC_ALL=C.UTF-8, or with PYTHONUTF8=1.") for each in mistakes)


def test_such_a_name_holds_up_no_other_transfer(project):
    text = transfer(source="quiet_for: 0") + transfer("u", path="sisään")
    project.write("ferrybus.yaml", "transfers:\n" + text)
    project.write("in/ä.txt")
    assert in_ascii_locale(project, "run", "t") == (0, "")
    assert project.names("out") == ["ä.txt"]
