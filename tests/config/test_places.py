import pytest

from tests.support.project import config, transfer


@pytest.fixture(autouse=True)
def folders(project):
    (project / "in").mkdir()
    (project / "link").symlink_to("in")
    (project / "here").symlink_to(".")


def two(first, second, **parts):
    return "transfers:\n" + transfer("a", source=first) + transfer("b", source=second, **parts)


@pytest.mark.parametrize("to", ["in", "./in/", "x/../in", "link", "here/here/in", "{folder}//in", "~/in"])
def test_a_destination_that_is_the_source_is_refused_however_it_is_spelt(project, monkeypatch, to):
    monkeypatch.setenv("HOME", str(project.folder))
    mistake = project.mistake(config(to=to.format(folder=project.folder)))
    assert mistake.startswith("ferrybus.yaml:9: the destination")
    assert "same place as the source" in mistake


def test_one_server_under_two_connections_is_one_place(project):
    text = """
connections:
  a: {type: sftp, host: Bank.Example, user: u, password: p, path: /x}
  b: {type: sftp, host: bank.example, port: 22, user: u, password: p}
transfers:
  t: {source: {connection: a, path: in, after: delete}, destination: {connection: b, path: /x/./in/}}
"""
    assert "same place" in project.mistake(text)
    assert "t" in project.load(text.replace("port: 22", "port: 2222")).transfers


def test_a_subfolder_is_the_source_only_if_subfolders_are_taken(project):
    assert "t" in project.load(config(to="link/out")).transfers
    assert "subfolders" in project.mistake(config(to="link/out", source="subfolders: true"))


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"path": "."}, "would take ferrybus.yaml itself"),
        ({"path": "here"}, "would take ferrybus.yaml itself"),
        ({"path": ".ferrybus"}, "state folder"),
        ({"extra": "steps: [{type: backup, path: link}]"}, "would take what this step writes"),
        ({"destination": "temp_path: link\ntemp_name: 'x_*'"}, "could take the temporary files"),
        ({"after": "{move_to: here/out}"}, "each file twice"),
        ({"after": "{rename_to: '../out/*.sent'}"}, "each file twice"),
        ({"extra": "steps: [{type: backup, path: out}]"}, "each file twice"),
    ],
)
def test_a_layout_that_would_send_the_wrong_files_is_refused(project, parts, cause):
    assert cause in project.mistake(config(**parts))


@pytest.mark.parametrize("login", ["password: '${file:in/secret}'", "password: p, known_hosts: in/secret"])
def test_a_source_may_not_take_the_files_that_its_transfer_logs_in_with(project, login):
    project.write("in/secret")
    destination = f"{{type: sftp, host: a, user: b, {login}}}"
    text = f"transfers:\n  t: {{source: {{type: file, path: in, after: keep}}, destination: {destination}}}"
    assert "would take secret itself" in project.mistake(text)


@pytest.mark.parametrize(
    ("first", "second", "path"),
    [
        ("", "", "link"),
        ("match: '*.xml'", "match: 'PAY*'", "in"),
        ("match: '*.xml'", r"mask: 'a\d{3}.(csv|xml)'", "in"),
        ("match: '*_%Date%.*'", "mask: '<regex>^pay'", "in"),
        ("subfolders: true", "", "in/deep/er"),
        ("match: '*.xml'", "files: a.xml", "link"),
        ("files: a.xml", "files: ../link/a.xml", "elsewhere"),
    ],
)
def test_transfers_that_would_take_the_same_file_are_refused(project, first, second, path):
    assert "'b' and 'a' (ferrybus.yaml:3) would both take" in project.mistake(two(first, second, path=path))


@pytest.mark.parametrize(
    ("first", "second", "path"),
    [
        ("match: '*.xml'", "match: '*.csv'", "in"),
        ("match: 'a*'", "mask: 'b*'", "in"),
        ("", "", "in/deep"),
        ("subfolders: true", "", "in2"),
        ("files: a", "files: b", "in"),
    ],
)
def test_transfers_may_share_a_folder_if_they_share_no_file(project, first, second, path):
    assert list(project.load(two(first, second, path=path)).transfers) == ["a", "b"]


def test_transfers_may_share_files_only_if_both_keep_them(project):
    assert "would both take" in project.mistake(two("", "", after="keep"))
    assert list(project.load(two("", "").replace("delete", "keep")).transfers) == ["a", "b"]


def test_two_transfers_cannot_have_one_id(project):
    assert "already the id of 'a'" in project.mistake(two("", "", path="other", extra="id: a"))


@pytest.mark.parametrize(("chosen_id", "sent"), [("t", []), ("new", ["a.txt"])])
def test_a_renamed_transfer_is_refused_until_it_has_an_id(project, chosen_id, sent):
    project.configure(after="keep")
    project.write("in/a.txt")
    project.ferrybus("run", "t")
    (project / "out/a.txt").unlink()
    project.configure(name="new", after="keep")
    for command in (["check"], ["run", "new"], ["run", "new", "--dry-run"]):
        refusal = project.ferrybus(*command)
        assert refusal.code == 2
        assert "add 'id: t'" in refusal.err
    project.configure(name="new", after="keep", extra=f"id: {chosen_id}")
    assert project.ferrybus("run", "new").code == 0
    assert project.names("out") == sent


def test_a_removed_transfer_does_not_hold_up_an_unrelated_one(project):
    project.configure(after="keep")
    project.write("in/a.txt")
    project.ferrybus("run", "t")
    project.configure(name="other", path="elsewhere")
    assert project.ferrybus("check").code == 0
