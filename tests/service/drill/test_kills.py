import signal

import asyncssh
import pytest

from tests.support.partner import Files, Partner
from tests.support.sshd import Sshd
from tests.support.vsftpd import Vsftpd

BANK = {"connection": "bank"}
BROKEN = """
import os
from ferrybus.endpoints.local.endpoint import FileEndpoint

class Copying(FileEndpoint):
    async def rename(self, source, target, *, replace):
        os.link(source, target)  # and the old name stays
"""


def drill(project, *more):
    outcome = project.ferrybus("drill", "t", "--path", "scratch", "--json", *more)
    assert outcome.out, outcome.err
    (report,) = outcome.json
    return outcome.code, report


def steps(tried):
    return {each["killed"] for each in tried["trials"]}


def refused(report):
    return {name for name, allowed in report["allows"].items() if not allowed}


def test_a_local_destination_keeps_the_guarantee_and_nothing_real_is_touched(project, configure, tmp_path):
    configure(destination={"marker": "*.ok", "temp_path": "temp"})
    project.write("in/real.txt")
    before = project.files()
    outcome = project.ferrybus("drill", "t", "--path", "scratch")
    assert outcome.code == 0, outcome
    assert "0 lost, 0 doubled, 0 partial, 0 in doubt" in outcome.out
    assert "holds here: each file arrives whole and once" in outcome.out
    assert project.files() == before
    assert project.names("scratch") == []
    assert project.names(".") == ["ferrybus.yaml", "in", "scratch"]
    assert not list((tmp_path / "temp").glob(".ferrybus-drill-*"))


@pytest.mark.slow
def test_a_server_that_denies_renames_fails_and_the_advised_settings_have_been_tried(
    project, configure, tmp_path
):
    with Sshd(tmp_path / "sshd", deny="rename,posix-rename,fsync") as server:
        configure({"type": "sftp", **server.settings}, destination=BANK)
        code, report = drill(project)
        assert server.log.count("Accepted publickey") == 1
    assert (code, report["holds"]) == (1, False)
    assert refused(report) == {"rename", "rename_without_replacing", "replacing_rename", "sync"}
    assert report["yaml"] == '    destination:\n      publish: "direct"\n'
    direct = report["tried"][-1]
    assert "half way through writing the final file" in steps(direct)
    assert (direct["holds"], direct["lost"], direct["doubled"], direct["partial"]) == (True, 0, 0, 1)
    assert not list((server.home / "scratch").iterdir())


@pytest.mark.slow
def test_a_remote_source_is_killed_around_its_claim_and_delete_within_one_login(project, configure, tmp_path):
    with Vsftpd(tmp_path / "ftp", tls="none") as server:
        configure({"type": "ftp", **server.settings}, source=BANK)
        code, report = drill(project)
        assert len(server.commands("USER")) == 1
    assert (code, report["side"], report["left_behind"]) == (0, "source", []), report
    assert {"after renaming the source file", "before removing the claim"} <= steps(report["tried"][0])
    assert abs(report["clock_offset"]) < 61
    assert not list((server.home / "scratch").iterdir())


def test_what_the_server_will_not_remove_is_named(project, configure, tmp_path):
    with Sshd(tmp_path / "sshd", deny="remove,read") as server:
        configure({"type": "sftp", **server.settings}, destination=BANK)
        code, report = drill(project)
    assert code == 1
    assert "could not be read back" in report["error"]
    left = sorted(f"scratch/{each.name}" for each in (server.home / "scratch").iterdir())
    assert report["left_behind"] == left != []


def test_the_scratch_file_of_an_append_is_named_too_if_it_stays(project, configure, tmp_path):
    class Keeps(Files):
        def remove(self, *_):
            raise asyncssh.SFTPPermissionDenied("denied")

        read = remove  # which ends the drill early

    (tmp_path / "bank").mkdir()
    with Partner(tmp_path / "bank", Keeps) as server:
        configure({"type": "sftp", **server.settings}, destination=BANK)
        _, report = drill(project)
    left = sorted(f"scratch/{each.name}" for each in (tmp_path / "bank/scratch").iterdir())
    assert report["left_behind"] == left
    assert any("-trial-" in path for path in left)


@pytest.mark.slow
def test_an_endpoint_whose_rename_leaves_the_old_name_is_caught_doubling(project, configure):
    project.write("plugins/broken.py", BROKEN)
    configure(destination={"type": "broken:Copying"})
    code, report = drill(project)
    assert (code, report["holds"]) == (1, False)
    doubled = [each["killed"] for each in report["tried"][0]["trials"] if each["doubled"]]
    assert "after renaming the temporary file" in doubled
    assert report["advice"] == {"publish": "direct"}


@pytest.mark.slow
def test_a_later_drill_clears_what_a_killed_one_left_and_cleans_up_after_ctrl_c(project, configure):
    def interrupt(number):
        process = project.start("drill", "t", "--path", "scratch")
        assert any(line.startswith("Killing") for line in process.stdout)
        process.send_signal(number)
        return process.stdout.read(), process.wait()

    configure()
    interrupt(signal.SIGKILL)
    project.write("scratch/ferrybus-drill-0123abcd-test.txt")  # one for sure, wherever the kill fell
    out, code = interrupt(signal.SIGINT)
    assert code == 1
    assert "that an earlier drill had left" in out
    assert "All test files have been removed" in out
    assert not list((project / "scratch").iterdir())
