"""Groups as the destination and as the source, with kills and with members that are down."""

import json
import socket
from collections import Counter
from functools import partial

import pytest

from ferrybus.config.checks.cross_checks import load_config
from ferrybus.endpoints import Unreachable
from ferrybus.endpoints.local.endpoint import FileEndpoint
from ferrybus.log_addins.transfer_view import files
from ferrybus.monitor.causes import part_of
from ferrybus.service.storage.opening import refuse_renamed_transfers
from ferrybus.transfer.context import Run
from ferrybus.transfer.feeds import Baseline
from tests.support import project as support
from tests.support.victim import KILLED
from tests.transfer.scenarios import OTHER, PAYMENT
from tests.transfer.sweeps import fail_each_operation, kill_at_each_step

project = support.project  # the fixture
SHOPS = [f"shop{number}" for number in range(200)]


def regroup(world, side, members, *, parallel=16, down=None, **transfer):
    """Each member is a subfolder of that end. One that is `down` is a server at a port where none listens."""
    world.configure(**transfer)
    config = json.loads(world.config.read_text())
    job = config["transfers"]["job"]
    del job[side]["type"]
    job[side] |= {"connection": "shops", "path": f"{job[side]['path']}/{{CP:/folder}}"}
    config["groups"] = {"shops": {"members": members, "parallel": parallel}}
    config["connections"] = {
        name: (down or {}).get(name, {"type": "file"}) | {"data": {"folder": name}} for name in members
    }
    world.config.write_text(json.dumps(config))
    for name in members:
        (getattr(world, side).path / name).mkdir(exist_ok=True)


def command(project, world, *arguments):
    return project.ferrybus(*arguments, "-c", world.config)


@pytest.fixture
def dead():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        yield {"type": "ftp", "host": "127.0.0.1", "port": port, "user": "a", "password": "b", "tls": "none"}


def fanned_out(world):
    regroup(world, "destination", ["a", "b"], parallel=1)
    world.will_produce("prices", PAYMENT)
    world.eager_receiver = True
    return lambda: world.assert_each_arrived_once([("a/prices", PAYMENT), ("b/prices", PAYMENT)])


def collected(world, if_exists="number"):
    """The same name and content, so that one member's file can pass for the other's."""
    regroup(world, "source", ["a", "b"], destination={"if_exists": if_exists})
    world.receiver_is_away = True
    for member in "ab":
        world.source.put(f"{member}/sales", PAYMENT)
    expected = {"number": {"sales": PAYMENT, "sales_1": PAYMENT}, "append": {"sales": PAYMENT * 2}}[if_exists]

    def check():
        assert (world.destination.files(), world.source.names()) == (expected, []), world.account()
        world.assert_tidy()

    return check


@pytest.mark.slow
@pytest.mark.parametrize(
    "scenario",
    [fanned_out, collected, partial(collected, if_exists="append")],
    ids=["fanned_out", "numbered", "appended"],
)
def test_a_kill_at_any_step_loses_and_doubles_nothing(nursery, new_world, scenario):
    kill_at_each_step(nursery, new_world, scenario)


@pytest.mark.slow
@pytest.mark.parametrize("scenario", [fanned_out, collected])
def test_a_lost_reply_at_any_step_loses_and_doubles_nothing(new_world, scenario):
    fail_each_operation(new_world, scenario, "reply_lost")


@pytest.mark.slow
def test_a_price_list_reaches_200_shops_once_through_kills_and_three_outages(nursery, world, dead):
    down = dict.fromkeys(["shop150", "shop7", "shop99"], dead)
    regroup(world, "destination", SHOPS, down=down)
    world.will_produce("prices", PAYMENT)
    for step in (300, 400):
        assert nursery.run(world, step) == KILLED
        world.let_receiver_act()
    (failure,) = world.run().failed
    world.let_receiver_act()
    assert failure["error"].startswith("failed for shop150, shop7, shop99. ")
    assert (world.received().total(), world.source.names()) == (197, ["prices"])
    regroup(world, "destination", SHOPS)
    world.run()
    world.let_receiver_act()
    world.assert_each_arrived_once([(f"{shop}/prices", PAYMENT) for shop in SHOPS])


@pytest.mark.slow
def test_files_of_one_name_from_200_shops_each_arrive_once_through_kills(nursery, world):
    regroup(world, "source", SHOPS, destination={"if_exists": "number"})
    contents = [PAYMENT if number % 2 else shop.encode() for number, shop in enumerate(SHOPS)]
    for shop, content in zip(SHOPS, contents, strict=True):
        world.source.put(f"{shop}/sales", content)
    for step in (300, 401):
        assert nursery.run(world, step) == KILLED
    assert world.run().state == "succeeded"
    assert (Counter(world.destination.files().values()), world.source.names()) == (Counter(contents), [])
    world.assert_tidy()


def test_a_member_that_is_down_is_not_tried_again_for_each_file(world):
    regroup(world, "destination", ["a", "b"], order="name", retries=2)
    for name in "12345":
        world.source.put(name, PAYMENT)
    calls = []

    def outage(moment):
        if moment.matches("before list /destination/b"):
            calls.append(moment)
            raise Unreachable("down")

    result = world.run(outage)
    assert (len(calls), len(result.delivered), len(result.failed)) == (3, 5, 5)


def test_a_member_that_failed_before_is_called_only_when_the_others_have_the_new_files(world):
    regroup(world, "destination", ["a", "b"], retries=0)
    seen = []

    def outage(moment):
        if moment.matches("before list /destination/b"):
            seen.append(world.destination.visible())
            raise Unreachable("down")

    for name in ("old", "new"):
        world.will_produce(name, PAYMENT)
        result = world.run(outage)
    assert (seen[1:], len(result.failed)) == ([["a/new", "a/old"]], 2)
    assert world.run().state == "succeeded"
    world.let_receiver_act()
    world.assert_each_arrived_once([(name, PAYMENT) for name in ("a/new", "a/old", "b/new", "b/old")])


def test_only_so_many_members_are_connected_at_once(world, monkeypatch):
    regroup(world, "destination", SHOPS[:12], parallel=3)
    world.source.put("1", PAYMENT)
    world.source.put("2", PAYMENT)
    connected, counts, write = set(), [], FileEndpoint.write

    async def counted(self, *arguments, **options):
        connected.add(self)
        counts.append(len(connected))
        return await write(self, *arguments, **options)

    async def close(self):
        connected.discard(self)

    monkeypatch.setattr(FileEndpoint, "write", counted)
    monkeypatch.setattr(FileEndpoint, "close", close)
    assert (len(world.run().delivered), max(counts)) == (24, 3)


def test_a_member_of_a_large_group_is_not_called_again_to_remove_its_witness(world, monkeypatch):
    regroup(world, "destination", SHOPS[:4], parallel=2)
    world.source.put("1", PAYMENT)
    closed, late, remove = set(), [], FileEndpoint.remove

    async def close(self):
        closed.add(self)

    async def noting(self, path):
        late.extend([path] if self in closed else [])
        await remove(self, path)

    monkeypatch.setattr(FileEndpoint, "close", close)
    monkeypatch.setattr(FileEndpoint, "remove", noting)
    assert (len(world.run().delivered), late) == (4, [])
    world.assert_tidy()


def test_a_newer_version_goes_on_while_a_member_still_lacks_the_older(world, dead):
    options = {"destination": {"if_exists": "overwrite"}, "retries": 0}
    regroup(world, "destination", ["a", "b"], down={"b": dead}, **options)
    for content in (PAYMENT, OTHER + b"!"):
        world.source.put("prices", content)
        world.run()
        assert world.destination.files() == {"a/prices": content}, world.account()
    regroup(world, "destination", ["a", "b"], **options)
    assert len(world.run().delivered) == 2
    assert world.destination.files() == dict.fromkeys(["a/prices", "b/prices"], OTHER + b"!")
    assert world.source.names() == []
    world.assert_tidy()


def test_a_removed_member_keeps_the_source_until_given_up_and_an_added_one_gets_later_files(
    world, project, dead
):
    regroup(world, "destination", ["a", "b"], down={"b": dead}, retries=0)
    world.source.put("old", PAYMENT)
    world.run()
    regroup(world, "destination", ["a", "c"])
    world.source.put("new", OTHER)
    (failure,) = world.run().failed
    assert "--discard --member 'b'" in failure["error"]
    assert world.source.names() == ["old"]
    assert command(project, world, "resolve", failure["id"], "--discard", "--member", "b").code == 0
    world.drain()
    world.assert_each_arrived_once([("a/old", PAYMENT), ("a/new", OTHER), ("c/new", OTHER)])
    assert world.stored("retained") == [PAYMENT]


def test_each_members_doubt_is_resolved_by_itself(world, project):
    regroup(world, "destination", ["a", "b", "c"], destination={"witness": False})
    world.source.put("prices", PAYMENT)

    def lose(moment):
        if moment.matches("before rename") and "/destination/c/" not in str(moment):
            raise Unreachable("down")

    world.run(lose)
    for name in world.destination.hidden():
        world.destination.take(name)
    (doubt,) = world.run().in_doubt
    resolve = partial(command, project, world, "resolve", doubt["id"])
    assert "--member b --resend" in command(project, world, "status").out
    assert [resolve(each).code for each in ("--delivered", "--resend", "--discard")] == [2, 2, 2]
    assert resolve("--resend", "--member", "c").code == 2
    assert resolve("--resend", "--member", "a").code == 0
    assert (len(world.run().in_doubt), world.source.names()) == (1, ["prices"])
    assert resolve("--delivered", "--member", "b").code == 0
    world.drain()
    world.assert_each_arrived_once([("a/prices", PAYMENT), ("c/prices", PAYMENT)])


def test_a_replay_goes_to_one_member_or_to_those_that_remain(world, project):
    regroup(world, "destination", ["a", "b", "c"], retain=True)
    world.will_produce("prices", PAYMENT)
    world.drain()
    replay = partial(command, project, world, "replay", "prices", "--reason", "lost")
    assert (replay("--member", "b").code, world.destination.names()) == (0, ["b/prices"])
    world.let_receiver_act()
    regroup(world, "destination", ["a", "b", "d"], retain=True)
    assert "not replayed to c" in replay().err
    assert world.destination.names() == ["a/prices", "b/prices"]


def test_the_commands_work_on_a_source_group_with_a_member_down(world, project, dead):
    options = {"source": {"after": "keep"}, "destination": {"name": "%SourceConnection%-*"}, "retain": True}
    regroup(world, "source", ["a", "b", "c"], down={"c": dead}, retries=0, **options)
    ferrybus = partial(command, project, world)
    world.source.put("a/old", OTHER)
    assert ferrybus("run", "job", "--baseline").code == 1
    for member in "ab":
        world.source.put(f"{member}/sales", PAYMENT)
    dry = ferrybus("run", "job", "--dry-run", "--json")
    assert (dry.code, [file["member"] for file in dry.json]) == (1, ["a", "b"])
    run = ferrybus("run", "job", "--json")
    assert (run.code, run.json[0]["failing_members"]) == (1, ["c"])
    assert world.destination.names() == ["a-sales", "b-sales"]
    assert "failed: job@c" in ferrybus("status").out
    assert {each["headers"]["member"] for each in ferrybus("trace", "b-sales", "--json").json} == {"b"}
    assert "FAILED  job source c" in ferrybus("check", "--connect").out
    world.let_receiver_act()
    assert ferrybus("replay", "b-sales", "--reason", "lost").code == 0
    assert world.destination.names() == ["b-sales"]

    original = world.config.read_text()
    world.config.write_text(original.replace('"job"', '"renamed"'))
    assert "add 'id: job'" in ferrybus("check").err
    world.config.write_text(original.replace('"job": {', '"renamed": {"id": "job", '))
    assert ferrybus("run", "renamed", "--json").json[0]["delivered"] == []
    world.config.write_text(original.replace('["a"', '["z"').replace('"a": {', '"z": {'))
    assert "'job@z' under 'job@a'" in ferrybus("check").err


def test_a_name_that_a_removed_member_left_staged_is_not_taken(nursery, world):
    regroup(world, "source", ["a"], destination={"if_exists": "number"})
    world.source.put("a/sales", PAYMENT)
    assert nursery.run(world, "after commit file.staged") == KILLED
    regroup(world, "source", ["b"], destination={"if_exists": "number"})
    world.source.put("b/sales", PAYMENT)
    assert "still in use" in world.run().failed[0]["error"]
    regroup(world, "source", ["b", "a"], destination={"if_exists": "number"})
    assert world.run().state == "succeeded"
    assert world.destination.files() == {"sales": PAYMENT, "sales_1": PAYMENT}


def test_members_on_a_real_server_reconnect_after_their_turn(new_world):
    world = new_world("file>sftp")
    login = {key: value for key, value in world.destination.settings.items() if key != "path"}
    regroup(world, "destination", ["a", "b"], parallel=1, down=dict.fromkeys("ab", login))
    world.source.put("prices", PAYMENT)
    world.run()
    assert world.destination.files() == {"a/prices": PAYMENT, "b/prices": PAYMENT}


def test_a_file_that_some_members_got_is_not_sent_to_them_again_after_it_was_set_aside(world, project, dead):
    regroup(world, "destination", ["a", "b"], down={"b": dead}, retries=0)
    world.source.put("prices", PAYMENT)
    (failure,) = world.run().failed
    world.resolve("discard")
    world.run()
    refusal = command(project, world, "resolve", failure["id"], "--resend")
    assert (refusal.code, "already gone to a," in refusal.err) == (2, True)
    assert world.run().delivered == []


def test_giving_up_one_member_does_not_hide_the_failure_of_another(world, project, dead):
    regroup(world, "destination", ["a", "b", "c"], down={"b": dead, "c": dead}, retries=0)
    world.source.put("prices", PAYMENT)
    (failure,) = world.run().failed
    for member, state in (("b", "failed"), ("c", "unfinished")):
        command(project, world, "resolve", failure["id"], "--discard", "--member", member)
        assert [each.state for each in world.concerns()] == [state]


def test_a_members_delivery_that_recovery_can_settle_is_not_resent_by_hand(nursery, world, project):
    regroup(world, "destination", ["a"])
    world.source.put("prices", PAYMENT)
    assert nursery.run(world, "before commit file.delivered") == KILLED
    (concern,) = world.concerns()
    assert command(project, world, "resolve", concern.id, "--resend", "--member", "a").code == 2


def test_a_member_that_was_put_off_gets_a_file_that_no_other_took(world):
    regroup(world, "destination", ["a", "b"], destination={"if_exists": "error"})
    world.destination.put("b/old", OTHER)
    world.source.put("old", PAYMENT)
    world.run()
    world.destination.put("a/new", OTHER)
    world.source.put("new", PAYMENT)
    assert len(world.run().failed) == 2
    assert world.destination.files().get("b/new") == PAYMENT


def test_a_marker_that_released_a_version_which_a_member_lacks_is_no_proof_for_the_next(
    world, dead, monkeypatch
):
    source = {"marker": "*.ok", "quiet_for": "10ms"}
    regroup(world, "destination", ["a", "b"], down={"b": dead}, source=source, retries=0)
    world.source.put("prices", PAYMENT)
    world.source.put("prices.ok", b"")
    world.run()
    world.destination.take("a/prices")
    world.source.put("prices", b"half")
    pause = Run.pause

    async def write_on(run, seconds):
        world.source.put("prices", b"half and more")
        await pause(run, seconds)

    monkeypatch.setattr(Run, "pause", write_on)
    world.run()
    assert world.destination.visible() == []


def test_a_member_can_leave_a_source_folder_that_it_shared_with_others(world):
    def share(members):
        regroup(world, "source", members, source={"after": "keep", "match": "{CP:/folder}-*"})
        world.config.write_text(world.config.read_text().replace('/{CP:/folder}"', '"'))
        config = load_config(world.config)
        world.with_storage(lambda storage: refuse_renamed_transfers(config, storage.log, ["job"]))

    for name in ("a-sales", "b-sales"):
        world.source.put(name, PAYMENT)
    share(["a", "b"])
    world.run(feed=Baseline())
    share(["a"])
    assert world.run().state == "empty"


def test_a_plain_source_and_a_group_do_not_resend_each_others_kept_files(world, project):
    plain = partial(world.configure, source={"after": "keep", "path": str(world.source.path / "a")})
    grouped = partial(regroup, world, "source", ["a"], source={"after": "keep"})
    world.source.put("a/sales", PAYMENT)
    for name, before, after in (("one", plain, grouped), ("two", grouped, plain)):
        before(id=name)
        world.run(feed=Baseline())
        after(id=name)
        assert "would be sent again" in command(project, world, "run", "job").err


@pytest.mark.parametrize("stays_a_group", [True, False])
def test_a_failing_member_is_named_and_its_failure_ends_when_it_leaves_the_group(world, dead, stays_a_group):
    regroup(world, "source", ["a", "b"], down={"b": dead}, retries=0)
    world.run()
    assert [part_of(each).name for each in world.events("transfer.failing")] == ["job@b"]
    regroup(world, "source", ["a"]) if stays_a_group else world.configure()
    world.run()
    assert world.concerns() == []


def test_the_view_tells_a_file_that_only_some_members_got(world, project, dead):
    regroup(world, "destination", ["a", "b", "c"], down={"b": dead, "c": dead}, retries=0)
    world.source.put("prices", PAYMENT)
    (failure,) = world.run().failed
    for member, state in (("b", "failed"), ("c", "partial")):
        command(project, world, "resolve", failure["id"], "--discard", "--member", member)
        file = files.FileRow(failure["id"], "job", "prices", "", "")
        for event in world.events():
            if "pickup" in event.headers:
                files.apply(file, event, "")
        assert file.state == state
