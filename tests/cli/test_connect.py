import json

import pytest

from ferrybus.cli.main import execute
from tests.support.partner import Partner
from tests.support.sshd import Sshd
from tests.support.world import Folder, World


@pytest.fixture
def server(tmp_path):
    with Sshd(tmp_path / "sshd") as server:
        yield server


def check(world, *options):
    return execute(["check", "--connect", "-c", str(world.config), *options])


def test_it_logs_in_lists_and_changes_nothing(tmp_path, server, capsys):
    world = World(tmp_path / "world", source=lambda path: Folder(path, {"type": "sftp", **server.settings}))
    world.configure(source={"match": "*.xml"}, destination={"path": "not/yet"})
    for name in ("a.xml", "b.txt"):
        world.source.put(name, b"1")
    before = sorted(world.root.rglob("*"))
    assert check(world) == 0
    printed = capsys.readouterr().out
    assert "has 1 matching file" in printed
    assert "does not exist yet" in printed
    assert sorted(world.root.rglob("*")) == before


def test_an_unknown_host_is_shown_with_the_line_to_paste(tmp_path, server, capsys):
    (tmp_path / "known_hosts").touch()
    settings = {"type": "sftp", **server.settings, "known_hosts": str(tmp_path / "known_hosts")}
    fingerprint = settings.pop("host_key")
    assert check(World(tmp_path / "world", destination=lambda path: Folder(path, settings))) == 1
    assert f"host_key: {fingerprint}" in capsys.readouterr().out.replace('"', "")
    assert "Accepted" not in server.log


def test_a_wrong_password_is_offered_once_however_many_transfers_use_it(tmp_path, capsys):
    world = World(tmp_path)
    with Partner(world.destination.path) as server:
        connections = {
            name: {"type": "sftp", **server.settings, "password": name} for name in ("hunter2", "secret")
        }
        connections = dict(zip(("bank", "unused"), connections.values(), strict=True))
        source = world.source.settings | {"after": "keep"}
        transfers = {name: {"source": source, "destination": {"connection": "bank"}} for name in "abc"}
        world.config.write_text(json.dumps({"connections": connections, "transfers": transfers}))
        assert check(world, "--json") == 1
    printed = capsys.readouterr().out
    findings = {each["subject"]: each["ok"] for each in map(json.loads, printed.splitlines()) if "ok" in each}
    assert [subject for subject, ok in findings.items() if not ok] == [
        f"{name} destination" for name in "abc"
    ]
    assert findings["connection unused"]
    assert sorted(server.offered) == ["hunter2", "secret"]
    assert "hunter2" not in printed
