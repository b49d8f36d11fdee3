"""Batches, sets, checksum files and rejected files."""

import gzip
import os

import pytest

from ferrybus.foundation.errors import ConfigError
from ferrybus.transfer.actions.trace import trace
from ferrybus.transfer.source.manifests import BadManifest, read_manifest
from tests.support.servers import wait_until
from tests.support.world import LONG_AGO, Folder
from tests.transfer import bundle_scenarios as scenarios
from tests.transfer.bundle_scenarios import sha256sum, unzipped
from tests.transfer.continuous.test_continuous import watched
from tests.transfer.scenarios import OTHER, PAYMENT, name_of
from tests.transfer.sweeps import fail_each_operation, kill_at_each_step

SETS = {"set": {"manifest": "*.lst"}}
XML = [{"type": "validate", "xml": True}]
CHECKSUM = [{"type": "validate", "checksum": "*.sum"}]
NEEDS_KEY = """
import pathlib
class NeedsKey(Step):
    def process(self, file, context):
        if not pathlib.Path(__file__).with_name("key").exists():
            raise StepError("the key is missing")
        yield file
"""


def put(world, files):
    for name, content in files.items():
        world.source.put(name, content, modified=LONG_AGO + 0.5)


def names(files):
    return [each["name"] for each in files]


@pytest.mark.slow
@pytest.mark.parametrize(
    "scenario",
    [
        scenarios.batch,
        scenarios.manifest_set,
        scenarios.unzip,
        scenarios.rejection,
        scenarios.checksum_as_marker,
    ],
    ids=name_of,
)
def test_a_kill_at_any_step_delivers_each_part_once(nursery, new_world, scenario):
    kill_at_each_step(nursery, new_world, scenario, exit_code=int(scenario is scenarios.rejection))


@pytest.mark.slow
@pytest.mark.parametrize("scenario", [scenarios.batch, scenarios.rejection], ids=name_of)
def test_a_lost_reply_at_any_operation_delivers_each_part_once(new_world, scenario):
    fail_each_operation(new_world, scenario, "reply_lost")


def test_a_batch_is_split_at_its_limits_and_later_steps_apply_to_each_archive(world):
    batch = {"name": "all.zip", "max_files": 2, "max_size": "20B"}
    world.configure(source={"batch": batch, "subfolders": True}, steps=[*XML, {"type": "gzip"}])
    large = b"<e>" + b"x" * 30 + b"</e>"
    put(world, {"a": b"<a/>", "b": b"<b/>", "c/a": b"<c/>", "d": b"<", "e": large, "f": b"<f/>"})
    assert names(world.run().failed) == ["d"]
    assert {name: unzipped(gzip.decompress(each)) for name, each in world.destination.files().items()} == {
        "all.zip.gz": {"a": b"<a/>", "b": b"<b/>"},
        "all_1.zip.gz": {"c/a": b"<c/>"},
        "all_2.zip.gz": {"e": large},
        "all_3.zip.gz": {"f": b"<f/>"},
    }
    assert world.source.names() == ["d"]
    (story,) = world.with_storage(lambda storage: trace(storage.log, "c/a"))
    (carried,) = (each for each in story if each.type == "file.carried")
    assert carried.data["paths"] == [str(world.destination.path / "all_1.zip.gz")]


def test_a_source_that_is_replaced_or_removed_while_its_batch_is_stuck_is_sent_once(world):
    world.configure(source={"batch": {"name": "%Sequence%.zip"}})
    world.destination.put("1.zip", b"in the way")
    put(world, {"a": PAYMENT, "b": PAYMENT, "c": PAYMENT})
    assert names(world.run().failed) == ["1.zip"]
    assert world.source.names() == ["a", "b", "c"]
    world.source.put("a", OTHER)
    world.source.take("b")
    world.destination.take("1.zip")
    world.run()
    assert {name: unzipped(each) for name, each in world.destination.files().items()} == {
        "1.zip": {"a": PAYMENT, "b": PAYMENT, "c": PAYMENT},
        "2.zip": {"a": OTHER},
    }
    assert world.source.names() == []
    world.assert_tidy()


def test_a_batch_whose_step_fails_keeps_its_files_and_its_number(world):
    world.plugin(NEEDS_KEY)
    source = {"batch": {"name": "%Sequence%.zip"}, "reject_to": str(world.root / "rejected")}
    world.configure(source=source, steps=[{"type": "own:NeedsKey"}])
    put(world, {"a": PAYMENT})
    for _ in range(2):
        assert names(world.run().failed) == ["1.zip"]
    assert [each.failures for each in world.concerns() if each.is_fault] == [2]
    (world.root / "plugins/key").touch()
    put(world, {"b": OTHER})
    world.run()
    assert unzipped(world.destination.files()["1.zip"]) == {"a": PAYMENT, "b": OTHER}
    world.assert_tidy()


def test_discarding_a_batch_leaves_its_files_in_the_source(world):
    world.configure(source={"batch": {"name": "all.zip"}})
    world.destination.put("all.zip", b"in the way")
    put(world, {"a": PAYMENT, "b": OTHER})
    world.run()
    world.resolve("discard")
    world.destination.take("all.zip")
    world.drain()
    assert (world.received(), world.source.names()) == ({}, ["a", "b"])
    assert [each.state for each in world.concerns()] == ["set_aside"] * 2


def test_a_name_that_no_archive_can_hold_fails_alone(world):
    world.configure(source={"batch": {"name": "all.zip"}})
    put(world, {"a": PAYMENT, os.fsdecode(b"\xe4"): OTHER})
    assert len(world.run().failed) == 1
    assert unzipped(world.destination.files()["all.zip"]) == {"a": PAYMENT}


def test_a_set_waits_for_all_of_its_files_and_holds_up_no_other(any_world):
    world = any_world.configure(source=SETS | {"subfolders": True})
    put(
        world,
        {"s/1.lst": b"B\r\nsub\\a\r\n", "s/b": OTHER, "2.lst": b"c\n2.lst\n", "c": OTHER, "unlisted": OTHER},
    )
    assert names(world.run().delivered) == ["c", "2.lst"]
    (concern,) = world.concerns()
    assert "the set s/1.lst waits for 'sub/a'" in concern.detail
    put(world, {"s/sub/a": PAYMENT})
    assert names(world.run().delivered) == ["b", "a", "1.lst"]
    assert world.destination.names() == ["2.lst", "c", "s/1.lst", "s/b", "s/sub/a"]
    assert world.source.names() == ["unlisted"]


@pytest.mark.parametrize(
    ("content", "why"),
    [(b"", "a list of files"), (b"\xef\xbb\xbf\r\n", "a list of files"), (b"\xe4", "not UTF-8")],
)
def test_a_manifest_that_names_nothing_usable_waits_and_says_why(world, content, why):
    put(world.configure(source=SETS), {"1.lst": content, "ä": PAYMENT})
    assert world.run().delivered == []
    assert why in world.concerns()[0].detail


def test_a_watch_sends_a_set_when_its_last_checksum_comes(world):
    source = {
        "set": {"manifest": "*.lst", "steps_for_manifest": False},
        "match": "*.txt",
        "quiet_for": "30ms",
    }
    world.configure(source=source, steps=CHECKSUM, continuous=True)
    put(world, {"1.lst": b"a.txt", "a.txt": PAYMENT})
    with watched(world):
        wait_until(lambda: any("waits for 'a.txt'" in each.detail for each in world.concerns()), "the note")
        put(world, {"a.sum": sha256sum("a.txt", PAYMENT)})
        wait_until(lambda: world.source.names() == [], "the set")
    assert world.destination.visible() == ["1.lst", "a.txt"]


def test_a_set_stops_at_the_first_failure_and_goes_on_from_there(world):
    world.configure(source=SETS, destination={"name": "%Sequence%-*"}, parallel=1)
    world.destination.put("2-b", b"in the way")
    put(world, {"1.lst": b"a\nb\nc", "a": PAYMENT, "b": OTHER, "c": OTHER, "2.lst": b"d", "d": OTHER})
    assert names(world.run().delivered) == ["1-a", "5-d", "6-2.lst"]
    assert world.source.names() == ["1.lst", "a", "b", "c"]
    world.destination.take("2-b")
    assert names(world.run().delivered) == ["2-b", "3-c", "4-1.lst"]
    world.assert_tidy()


def test_nothing_of_a_set_goes_until_each_file_has_passed(world):
    sets = {"set": {"manifest": "*.lst", "steps_for_manifest": False}}
    world.configure(source=sets, steps=XML, destination={"if_exists": "overwrite"})
    put(world, {"1.lst": b"a\nb", "a": b"<a/>", "b": b"<"})
    result = world.run()
    assert (names(result.failed), result.delivered) == (["b"], [])
    put(world, {"b": b"<b/>"})
    assert names(world.run().delivered) == ["a", "b", "1.lst"]
    world.assert_tidy()


def test_a_set_with_a_wrong_checksum_is_rejected_whole(world):
    rejected = Folder(world.root / "rejected")
    world.configure(source=SETS | {"reject_to": str(rejected.path)})
    put(world, {"1.lst": sha256sum("a", PAYMENT) + sha256sum("b", PAYMENT), "a": PAYMENT, "b": OTHER})
    assert names(world.run().failed) == ["b"]
    assert rejected.names() == [name + end for name in ("1.lst", "a", "b") for end in ("", ".reason.txt")]
    assert b"b, of the same set, is rejected: its SHA256" in rejected.files()["a.reason.txt"]
    world.assert_each_arrived_once([])


def test_a_marker_releases_a_set_with_its_manifest_last(world):
    world.configure(source={"marker": "READY", "set": {"by": "marker", "manifest": "*.idx"}})
    put(world, {"0.idx": b"<any format/>", "b": OTHER, "a": PAYMENT})
    assert world.run().delivered == []
    put(world, {"READY": b""})
    assert names(world.run().delivered) == ["a", "b", "0.idx"]
    assert world.source.names() == []


def test_a_manifest_that_points_outside_fails_and_nothing_of_it_goes(world):
    world.configure(source=SETS)
    put(world, {"1.lst": b"a\n../ferrybus.yaml", "a": PAYMENT})
    (failed,) = world.run().failed
    assert failed["error"].startswith("line 2: '../ferrybus.yaml' is not in the manifest's folder")
    assert world.destination.names() == []


@pytest.mark.parametrize("name", ["/etc/a", "..\\a", "b/../../a", "C:\\a", "C:a", "\\\\host\\share\\a", "."])
def test_a_name_that_leaves_the_folder_is_refused(name):
    with pytest.raises(BadManifest, match="line 1"):
        read_manifest(name.encode())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text", ["ä b\nc/d", '# today\r\n\r\n "ä b" \r\n.\\c\\d\r\n\x1a', "./ä b\rc/d\rä b\r"]
)
def test_a_manifest_is_read_as_people_save_it(text, encoding):
    assert [each.name for each in read_manifest(text.encode(encoding))] == ["ä b", "c/d"]


def test_a_file_waits_for_its_checksum_and_goes_once_that_is_corrected(any_world):
    world = any_world.configure(source={"match": "*.txt"}, steps=CHECKSUM)
    for early in ({"a.txt": PAYMENT}, {"a.sum": b""}):
        put(world, early)
        result = world.run()
        assert (result.state, result.waiting) == ("empty", 1)
    put(world, {"a.sum": sha256sum("a", OTHER)})
    assert names(world.run().failed) == ["a.txt"]
    put(world, {"a.sum": sha256sum("a.txt", PAYMENT)})
    world.drain()
    world.assert_each_arrived_once([("a.txt", PAYMENT)])


def test_a_kept_checksum_file_does_not_condemn_the_next_version(world):
    world.configure(source={"after": "keep"}, steps=CHECKSUM)
    put(world, {"a.txt": PAYMENT, "a.sum": sha256sum("a.txt", PAYMENT)})
    assert names(world.run().delivered) == ["a.txt"]
    put(world, {"a.txt": OTHER})
    assert world.run().state == "empty"
    world.destination.take("a.txt")
    put(world, {"a.sum": sha256sum("a.txt", OTHER)})
    assert names(world.run().delivered) == ["a.txt"]


def test_a_fault_that_is_not_the_files_never_rejects_it(world):
    world.plugin(NEEDS_KEY)
    world.configure(source={"reject_to": "rejected"}, steps=[{"type": "own:NeedsKey"}])
    put(world, {"a": PAYMENT})
    assert names(world.run().failed) == ["a"]
    assert (world.source.names(), world.events("file.rejected")) == (["a"], [])


def test_a_reject_folder_below_the_source_is_not_sent_from(any_world):
    world = any_world
    world.configure(source={"subfolders": True, "reject_to": str(world.source.path / "bad")}, steps=XML)
    put(world, {"in/a": b"<"})
    assert [world.run().state for _ in range(2)] == ["failed", "empty"]
    assert world.source.names() == ["bad/in/a", "bad/in/a.reason.txt"]


@pytest.mark.parametrize(("flatten", "arrived"), [(False, "s/x/y/a.gz"), (True, "a.gz")])
def test_a_member_keeps_its_folder_through_later_steps_unless_flattened(world, flatten, arrived):
    world.plugin(
        "class Nest(Step):\n  def process(self, f, c): yield Output('a', b'', folder=f.read().decode())"
    )
    steps = [{"type": "own:Nest"}, {"type": "gzip"}]
    world.configure(source={"subfolders": True}, steps=steps, destination={"flatten": flatten})
    put(world, {"s/good": b"x/y", "up": b"x/../..", "root": b"/x"})
    assert sorted(names(world.run().failed)) == ["root", "up"]
    assert world.destination.names() == [arrived]


def test_more_slow_steps_than_a_small_pool_holds_do_not_stall_a_quick_file(world):
    world.plugin(f"""
import os, time
class Slow(Step):
    def process(self, file, context):
        for _ in range(1000):
            if file.name == "quick" or os.path.exists({str(world.destination.path / "quick")!r}):
                return file
            time.sleep(0.01)
        raise StepError("stalled")
""")
    world.configure(steps=[{"type": "own:Slow"}], parallel=41)
    put(world, {str(number): PAYMENT for number in range(40)} | {"quick": OTHER})
    result = world.run()
    assert (result.failed, len(result.delivered)) == ([], 41)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"batch": {}, "spool": True}, "cannot be used with 'batch'"),
        ({"batch": {"name": "*.zip"}}, "many source files"),
        ({"set": {"by": "marker"}}, "needs a 'marker'"),
        ({"set": {}}, "name the manifests"),
    ],
)
def test_settings_that_cannot_work_are_refused(world, source, message):
    with pytest.raises(ConfigError, match=message):
        world.configure(source=source).run()
