import shutil
import zipfile
from datetime import timedelta

import pytest

from ferrybus.foundation import clock
from tests.support import project as support

EXAMPLE = support.REPOSITORY / "examples/nightly-shop-files"
project = support.project  # the fixture


@pytest.fixture(autouse=True)
def example(project, monkeypatch):
    monkeypatch.setenv("QUIET_FOR", "10ms")
    shutil.copytree(EXAMPLE, project.folder, dirs_exist_ok=True)


def packed(project):
    (path,) = project.folder.glob("accounting/shops_????-??-??.zip")
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_the_shops_files_arrive_in_one_archive(project):
    for command in (["check"], ["run", "nightly"], ["verify"], ["status"]):
        outcome = project.ferrybus(*command)
        assert outcome.code == 0, outcome.err
    assert packed(project) == {
        f"{shop}/sales.csv": (EXAMPLE / f"shops/{shop}/out/sales.csv").read_bytes()
        for shop in ("north", "south")
    }
    assert project.names("shops/north/out") == []
    assert "accounting/shops_" in project.ferrybus("trace", "south/sales.csv").out


def test_a_damaged_file_is_moved_aside_and_its_shop_misses_the_deadline(project, monkeypatch):
    start = clock.now().astimezone().replace(hour=2) + timedelta(days=1)
    monkeypatch.setattr(clock, "now", lambda: start)
    project.ferrybus("monitor")
    project.write("shops/south/out/sales.csv", "receipt;to")
    assert project.ferrybus("run", "nightly").code == 1
    assert list(packed(project)) == ["north/sales.csv"]
    assert project.names("shops/south/rejected") == ["sales.csv", "sales.csv.reason.txt", "sales.sha256"]
    monkeypatch.setattr(clock, "now", lambda: start + timedelta(hours=5))
    project.ferrybus("monitor")
    events = project.ferrybus("events", "--json", "--all").json
    assert [each["headers"]["member"] for each in events if each["type"] == "file.missing"] == ["south"]
