"""A machine checks its own programs, keys and folders, and not those of another."""

import pytest

from ferrybus.config.checks.cross_checks import load_for_service
from ferrybus.foundation.errors import ConfigError

FAR = """
connections:
  bank: {type: sftp, host: bank.example, user: u, key_file: keys/bank}
transfers:
  pay:
    needs: dmz
    schedule: {every: 1m}
    source: {type: file, path: ., after: delete}
    steps: [{type: command, command: [./sign.sh]}]
    destination: {connection: bank}
routines:
  r:
    schedule: {every: 1m}
    tasks:
      book: {type: shell, command: [./book.sh], needs: dmz}
"""
PAIR = """
transfers:
  one: {needs: [%s], source: {type: file, path: in, after: delete}, destination: {type: file, path: a}}
  two: {needs: [%s], source: {type: file, path: in, after: delete}, destination: {type: file, path: b}}
"""


def test_programs_and_keys_are_wanted_only_where_they_run(project):
    project.load(FAR)
    load_for_service(project / "ferrybus.yaml", ())
    with pytest.raises(ConfigError) as raised:
        load_for_service(project / "ferrybus.yaml", (), capabilities=["DMZ"])
    for missing in ("keys/bank", "sign.sh", "book.sh", "ferrybus.yaml itself"):
        assert missing in str(raised.value)


def test_a_connection_that_is_also_used_here_is_checked(project):
    near = (
        "  here: {source: {type: file, path: in, after: delete}, destination: {connection: bank}}\nroutines:"
    )
    assert "keys/bank" in project.mistake(FAR.replace("routines:", near))


def test_a_stylesheet_is_checked_wherever_it_runs(project):
    project.write("bad.xsl", "<unclosed>")
    assert "stylesheet" in project.mistake(
        FAR.replace("command, command: [./sign.sh]", "xslt, stylesheet: bad.xsl")
    )


@pytest.mark.parametrize(("one", "two"), [("dmz", ""), ("dmz", "sap")])
def test_the_same_path_on_two_machines_is_no_overlap_until_one_machine_fits_both(project, one, two):
    project.load(PAIR % (one, two))
    assert "would both take" in project.mistake(PAIR % (one, two) + "service: {capabilities: [dmz, sap]}")


def test_two_transfers_for_one_gateway_can_overlap(project):
    assert "would both take" in project.mistake(PAIR % ("dmz", "dmz, sap"))
