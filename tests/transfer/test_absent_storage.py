"""Storage that is not there is an outage, never news."""

import shutil
from collections import Counter
from contextlib import ExitStack

import pytest

from ferrybus.endpoints import Unreachable
from ferrybus.endpoints.mounts import Table
from ferrybus.transfer.mounts import forget_mounts
from tests.support.acts import failing, once
from tests.support.mounts import Share
from tests.support.world import Folder
from tests.transfer.scenarios import OTHER, PAYMENT


@pytest.fixture
def share_at(world):
    with ExitStack() as stack:
        yield lambda point: stack.enter_context(Share(point, world.root / f"store of {point.name}"))


def emptied(folder):
    """As a server shows it while its own disk is not mounted. Returns the way back, which gives new inodes."""
    away = folder.path.rename(folder.path.with_name("away"))
    folder.path.mkdir()

    def restore():
        shutil.copytree(away, folder.path, dirs_exist_ok=True)
        shutil.rmtree(away)

    return restore


@pytest.mark.parametrize("below", ["", "in/%Date%", "by a link"])
def test_nothing_is_delivered_under_a_bare_mount_point(world, share_at, below):
    share = share_at(world.root / "my share")
    path = share.point / below
    if below == "by a link":
        (path := world.root / "link").symlink_to(share.point / "in")
        (share.point / "in").mkdir()
    world.configure(destination={"path": str(path)}).run()
    share.unmount()
    world.source.put("a", PAYMENT)
    result = world.run()
    assert "my share is not mounted" in result.failed[0]["error"]
    assert (list(share.point.iterdir()), world.source.names()) == ([], ["a"])
    share.mount()
    assert world.run().state == "succeeded"
    assert list(Folder(share.store).files().values()) == [PAYMENT]


@pytest.mark.parametrize("moment", ["after write witness", "after commit file.staged", "after rename >/"])
def test_a_share_that_goes_during_a_delivery_causes_no_doubt_and_no_repeat(world, share_at, moment):
    share = share_at(world.destination.path)
    world.source.put("a", PAYMENT)
    assert world.run(once(moment, share.unmount)).state == "failed"
    assert world.run().in_doubt == []
    assert world.destination.names() == []
    share.mount()
    assert world.run().state == "succeeded"
    assert (world.destination.files(), world.source.names()) == ({"a": PAYMENT}, [])
    world.assert_tidy()


@pytest.mark.parametrize("role", ["archive", "backup"])
def test_no_copy_is_kept_under_a_bare_mount_point(world, share_at, role):
    share = share_at(world.root / "share")
    folder = str(share.point / "kept")
    if role == "archive":
        world.configure(source={"after": {"move_to": folder}})
    else:
        world.configure(steps=[{"type": "backup", "path": folder}])
    world.run()
    share.unmount()
    world.source.put("a", PAYMENT)
    assert world.run().state == "failed"
    assert list(share.point.iterdir()) == []
    share.mount()
    world.drain()
    world.assert_each_arrived_once([("a", PAYMENT)])
    assert Folder(share.store).files() == {"kept/a": PAYMENT}


def test_an_unmounted_source_fails_the_run_and_changes_no_record(world, share_at, set_time):
    share = share_at(world.source.path)
    set_time("2027-06-01 12:00Z")
    world.configure(source={"after": "keep"}).eager_receiver = True
    (world.source.path / "a").write_bytes(PAYMENT)
    world.run()
    share.unmount()
    for day in (2, 12):
        set_time(f"2027-06-{day:02} 12:00Z")
        assert "is not mounted" in world.run().errors[0]
    assert world.events("file.vanished") == []
    share.mount()
    assert world.run().state == "empty"
    assert world.received() == Counter([("a", PAYMENT)])


def test_a_share_below_the_source_holds_up_no_other_folder(world, share_at):
    share = share_at(world.source.path / "north")
    world.configure(source={"subfolders": True}).run()
    share.unmount()
    world.source.put("south/a", PAYMENT)
    result = world.run()
    assert "north is not mounted" in result.errors[0]
    assert world.destination.names() == ["south/a"]


def test_a_share_that_is_gone_for_good_is_forgotten_on_request(project):
    project.configure()
    with Share(project / "out", project / "store"):
        project.ferrybus("run", "t")
    project.write("in/a")
    failed = project.ferrybus("run", "t")
    assert (failed.code, project.names("out")) == (1, [])
    assert "ferrybus forget-mounts 't'" in failed.out + failed.err
    assert project.ferrybus("forget-mounts", "t").code == 0
    assert (project.ferrybus("run", "t").code, project.names("out")) == (0, ["a"])


def test_only_the_named_transfer_forgets_its_mounts(world, share_at):
    share = share_at(world.destination.path)
    world.run()
    assert world.with_storage(lambda storage: forget_mounts(storage.log, "jo")) == []
    assert str(share.point) in world.with_storage(lambda storage: forget_mounts(storage.log, "job"))


TABLE = """\
20 1 8:1 / / rw - ext4 /dev/sda1 rw
21 20 8:1 /srv/in /srv/in rw shared:1 - ext4 /dev/sda1 rw
22 20 0:40 / /mnt/bank rw - autofs systemd-1 rw
23 22 0:41 / /mnt/bank rw - nfs4 nas:/bank rw
24 23 0:41 /out /mnt/bank/out rw - nfs4 nas:/bank rw
25 20 0:42 / /mnt/idle rw - autofs systemd-1 rw
26 20 0:43 / /data/under rw - tmpfs none rw
27 20 8:2 / /data rw - xfs /dev/sda2 rw
"""


@pytest.mark.parametrize(
    ("folder", "mounts"),
    [
        ("/srv/in", {}),
        ("/mnt/bank/out/today", {"/mnt/bank": "nfs4"}),
        ("/mnt/idle", {}),
        ("/data/under", {"/data": "xfs"}),
        ("/mnt", {"/mnt/bank": "nfs4"}),
    ],
)
def test_a_sandbox_an_automounter_or_a_covered_mount_is_no_share(folder, mounts):
    assert Table(TABLE).around(folder) == mounts


@pytest.mark.slow_except("file>file")
def test_kept_files_do_not_go_again_after_a_long_absence(any_world, set_time):
    set_time("2027-06-01 12:00Z")
    any_world.configure(source={"after": "keep", "subfolders": True}).eager_receiver = True
    any_world.source.put("a", PAYMENT, 1_600_000_000.5)
    any_world.source.put("deep/b", OTHER, 1_600_000_000.5)
    any_world.configure(source={"after": "keep", "subfolders": True}).run()
    restore = emptied(any_world.source)
    for day in (2, 12, 30):
        set_time(f"2027-06-{day:02} 12:00Z")
        any_world.run()
    restore()
    assert any_world.run().state == "empty"


def test_a_failed_file_of_an_earlier_day_is_sent_when_it_comes_back(any_world, set_time):
    any_world.configure(source={"path": f"{any_world.source.path}/%Date%"}, timezone="UTC", retries=0)
    set_time("2027-06-01 12:00Z")
    any_world.source.put("2027-06-01/a", PAYMENT)
    (failed,) = any_world.run(failing("before list /destination", Unreachable("down"))).failed
    restore = emptied(any_world.source)
    for day in (2, 3):
        set_time(f"2027-06-{day:02} 12:00Z")
        any_world.run()
    restore()
    assert [each["source_name"] for each in any_world.run().delivered] == [failed["source_name"]]
    any_world.let_receiver_act()
    any_world.assert_each_arrived_once([("a", PAYMENT)])


@pytest.mark.parametrize("how", ["emptied", "moved"])
def test_a_held_file_that_comes_back_is_still_held(any_world, set_time, how):
    any_world.configure(not_after="15:30", timezone="UTC").source.put("a", PAYMENT)
    set_time("2027-06-01 16:00Z")
    held = any_world.run().held
    restore = emptied(any_world.source)
    assert any_world.run().state == "empty"
    assert any_world.concerns() == []
    if how == "moved":
        any_world.configure({"path": str(any_world.root / "away")}, not_after="15:30", timezone="UTC")
    else:
        restore()
    set_time("2027-06-02 06:00Z")
    assert any_world.run().held == held
    any_world.resolve("release")
    assert len(any_world.run().delivered) == 1
