import pytest

from tests.support.sshd import Sshd, make_key

BANK = {"connection": "bank"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Sshd(tmp_path_factory.mktemp("sshd")) as running:
        (running.home / "out" / "deep").mkdir(parents=True)
        (running.home / "way").symlink_to("out/deep")
        (running.home / "empty").mkdir()
        (running.home / "alias").symlink_to("empty")
        yield running


def refusal(project, path, *more):
    outcome = project.ferrybus("drill", "t", "--path", path, *more)
    assert outcome.code == 2, outcome
    return outcome.err


@pytest.mark.parametrize(
    "path", ["out", "./x/../OUT/", "out/below", ".", "in", "link/below", "old/2026", "theirs", ".ferrybus/x"]
)
def test_a_live_folder_of_any_transfer_is_refused_however_spelt(project, configure, path):
    other = {
        "source": {"type": "file", "path": "theirs/in", "after": {"move_to": "old/%Date%"}},
        "destination": {"type": "file", "path": "theirs/out"},
    }
    configure(transfers={"other": other})
    (project / "link").symlink_to("out")
    assert "apart from every live one" in refusal(project, path)
    assert project.names(".") == ["ferrybus.yaml", "link"]


@pytest.mark.parametrize(
    ("live", "path"),
    [
        ("out", "~/out"),
        ("out", "{home}/out/x"),
        (".", "{home}/x"),
        ("out", "way"),
        ("empty", "alias"),
        ("empty", "alias/x"),
    ],
)
def test_another_way_into_a_live_folder_on_a_server_is_refused(project, configure, server, live, path):
    configure({"type": "sftp", **server.settings}, destination=BANK | {"path": live})
    before = sorted(server.home.rglob("*"))
    assert "apart from every live one" in refusal(project, path.format(home=server.home))
    assert sorted(server.home.rglob("*")) == before


def test_a_folder_with_other_files_is_refused_and_left_as_it_is(project, configure):
    configure()
    project.write("scratch/ferrybus-drill-notes.txt")
    project.write("scratch/ferrybus-drill-0123abcd-test.txt")
    assert "1 item that no drill made (ferrybus-drill-notes.txt)" in refusal(project, "scratch")
    assert len(project.names("scratch")) == 2


def test_a_refused_login_is_not_repeated(project, configure, server, tmp_path):
    make_key(tmp_path / "wrong")
    configure({"type": "sftp", **server.settings, "key_file": tmp_path / "wrong"}, destination=BANK)
    before = server.log.count("Connection from")
    outcome = project.ferrybus("drill", "t", "--path", "scratch")
    assert outcome.code == 1
    assert "It logs in once" in outcome.out
    assert server.log.count("Connection from") == before + 1


def test_a_group_is_drilled_one_member_at_a_time(project, configure):
    members = {name: {"type": "file", "path": name} for name in ("north", "south")}
    configure(destination={"connection": "shops"}, connections=members, groups={"shops": list(members)})
    assert "--member with one of: north, south" in refusal(project, "scratch")
    assert "south/out, a live folder" in refusal(project, "../south/out", "--member", "north")


def test_a_queue_is_refused_with_the_reason(project, configure):
    project.write(
        "ferrybus.yaml",
        "transfers:\n  t:\n    source: {type: file, path: in, after: delete}\n"
        "    destination: {type: servicebus, queue: q, connection_string: "
        "'Endpoint=sb://127.0.0.1;SharedAccessKeyName=a;SharedAccessKey=b'}\n",
    )
    assert "is a queue, which has no scratch folder" in refusal(project, "scratch")
