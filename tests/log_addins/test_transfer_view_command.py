import pytest

from ferrybus.cli import view
from tests.support.project import config, project  # noqa: F401

VIEW = "addins: {view: {type: transfer_view}}\n"


@pytest.fixture
def sent(project):  # noqa: F811
    project.write("ferrybus.yaml", config(source="quiet_for: 0", extra="retain: 1d") + VIEW)
    for name in ("a.xml", "b.csv", "c.csv"):
        project.write(f"in/{name}")
    assert project.ferrybus("run", "t").code == 0
    return project


def test_each_table_shows_what_a_run_did(sent):
    files = sent.ferrybus("view", "files", "--name", "*.XML")
    assert (files.code, files.err) == (0, "")
    title, line = files.out.splitlines()
    assert title.split() == ["FOUND", "ID", "TRANSFER", "NAME", "SIZE", "STATE", "OUTCOME"]
    assert line.split()[3:] == ["t", "a.xml", "7", "bytes", "delivered", str(sent / "out/a.xml")]
    assert sent.ferrybus("view", "batches").out.split()[-6:] == ["t", "succeeded", "3", "0", "21", "bytes"]
    assert sent.ferrybus("view", "connections").out.splitlines()[1].split()[:4] == [
        "file://",
        "working",
        "3",
        "3",
    ]
    assert sent.ferrybus("view", "files", "--state", "in-doubt").out == "No files to show.\n"


def test_json_is_paged_up_to_the_number_asked_for(sent, monkeypatch):
    everything = sent.ferrybus("view", "files", "--json", "--transfer", "t").json
    monkeypatch.setattr(view, "_PAGE", 1)
    assert len(everything) == 3
    assert sent.ferrybus("view", "files", "--json", "--batch", everything[0]["batch"]).json == everything
    assert sent.ferrybus("view", "files", "--json", "-n", 2).json == everything[:2]


def test_a_file_sent_again_has_a_row_of_its_own(sent):
    (sent / "out/a.xml").unlink()
    assert sent.ferrybus("replay", "a.xml", "--reason", "lost").code == 0
    again, first = sent.ferrybus("view", "files", "--name", "a.xml", "--json").json
    assert (again["state"], again["replay_of"], first["replay_of"]) == ("delivered", first["id"], None)
    (connection,) = sent.ferrybus("view", "connections", "--json").json
    assert (connection["picked_up"], connection["delivered"]) == (3, 4)


def test_it_says_how_far_behind_it_is(sent):
    for _ in range(2):
        sent.ferrybus("log", "hello")
    assert "The view is 2 events behind the log" in sent.ferrybus("view", "files").err
    sent.ferrybus("addin", "run", "view")
    assert sent.ferrybus("view", "files").err == ""


def test_a_deleted_view_is_built_again_and_so_is_a_replayed_one(sent):
    before = sent.ferrybus("view", "files", "--json").json
    (sent / ".ferrybus/addins/view/view.sqlite").unlink()
    missing = sent.ferrybus("view", "files")
    assert missing.code == 1
    assert "`ferrybus addin run view`" in missing.err
    for action in ("run", "replay"):
        assert sent.ferrybus("addin", action, "view").code == 0
        assert sent.ferrybus("view", "files", "--json").json == before


@pytest.mark.parametrize(
    ("addins", "arguments", "message"),
    [
        ("", ["files"], "Add `addins: {view: {type: transfer_view}}`"),
        (VIEW.replace("transfer_view", "transfer-view"), ["files"], "Did you mean 'transfer_view'?"),
        (VIEW, ["files", "--state", "faild"], "Did you mean 'failed'?"),
        (VIEW, ["batches", "--name", "a"], "--name is for connections and files"),
    ],
)
def test_a_mistake_says_what_to_do(project, addins, arguments, message):  # noqa: F811
    project.write("ferrybus.yaml", config() + addins)
    outcome = project.ferrybus("view", *arguments)
    assert outcome.code == 2
    assert message in outcome.err


def test_before_the_first_run_there_is_nothing_to_show_and_nothing_is_created(project):  # noqa: F811
    project.write("ferrybus.yaml", config() + VIEW)
    assert project.ferrybus("view", "batches") == (0, "No batches to show.\n", "")
    assert not (project / ".ferrybus").exists()
