"""Routes: who gets a file, what a failing route does to the others, and what people can do about it."""

import io
import zipfile

import pytest

from ferrybus.endpoints import Unreachable
from ferrybus.log_addins.transfer_view import files
from tests.support import project as support
from tests.transfer.route_scenarios import INVOICE, NOTE, ORDER, mixed_inbox, reroute, route, set_by_route

project = support.project  # the fixture
BY_KIND = {
    "erp": route({"xpath": "/Order"}),
    "books": route({"xpath": "/Invoice"}),
    "rest": route("otherwise"),
}


@pytest.fixture
def command(project, world):
    return lambda *arguments: project.ferrybus(*arguments, "-c", world.config)


def put(world, **contents):
    for name, content in contents.items():
        world.source.put(name, content)


def refusing(folder):
    def callback(moment):
        if moment.when == "before" and moment.verb == "write" and f"/{folder}/" in str(moment):
            raise Unreachable("no answer")

    return callback


def rows(world):
    """As the console shows them."""
    found = {}
    for event in world.events():
        if id := event.headers.get("pickup"):
            files.apply(
                found.setdefault(id, files.FileRow(id, "job", event.headers["file"], "", "")), event, ""
            )
    return list(found.values())


@pytest.mark.parametrize("scenario", [mixed_inbox, set_by_route])
def test_every_route_that_fits_gets_the_file(world, scenario):
    check = scenario(world)
    world.drain()
    check()


def test_a_route_without_a_condition_does_not_keep_a_file_from_otherwise(world):
    reroute(world, BY_KIND | {"all": route()})
    put(world, a=ORDER, b=NOTE)
    assert world.run().state == "succeeded"
    assert world.destination.names() == ["all/a", "all/b", "erp/a", "rest/b"]


def test_each_output_of_the_transfers_steps_takes_its_own_routes(world):
    reroute(
        world,
        {"copies": route({"match": "copy*"}), "rest": route("otherwise")},
        steps=[{"type": "own:Twice"}],
    )
    put(world, a=NOTE)
    world.run()
    assert world.destination.names() == ["copies/copy of a", "rest/a"]


@pytest.mark.parametrize(
    ("content", "problem"), [(NOTE, "no route takes it"), (b"<Order><a></Order>", "routes cannot be chosen")]
)
def test_a_file_without_a_route_fails_or_is_rejected(world, content, problem):
    reroute(world, {"erp": BY_KIND["erp"]})
    put(world, a=content)
    (failure,) = world.run().failed
    assert problem in failure["error"]
    assert (world.source.names(), world.destination.names()) == (["a"], [])
    reroute(world, {"erp": BY_KIND["erp"]}, source={"reject_to": str(world.source.path / "bad")}).run()
    assert world.source.files()["bad/a"] == content
    assert problem in world.source.files()["bad/a.reason.txt"].decode()


def test_a_set_without_a_route_is_rejected_whole(world):
    source = {"set": {"manifest": "*.lst"}, "reject_to": str(world.source.path / "bad")}
    reroute(world, {"erp": BY_KIND["erp"]}, source=source)
    put(world, a=NOTE, **{"all.lst": b"a\n"})
    world.run()
    assert world.source.names() == ["bad/a", "bad/a.reason.txt", "bad/all.lst", "bad/all.lst.reason.txt"]


def test_a_route_whose_step_fails_is_retried_alone_from_stored_bytes(world, command):
    reroute(world, {"strict": route(None, "Strict"), "loud": route(None, "Upper")})
    put(world, a=INVOICE)
    (failure,) = world.run().failed
    assert failure["error"] == "failed for strict. strict: step 1 (own:Strict) failed: too much money."
    assert f"resolve {failure['id']} --route strict --discard" in command("status").out
    world.let_receiver_act()
    (world.source.path / "a").unlink()
    reroute(world, {"loud": route(None, "Upper"), "strict": route(None, "Twice")}).drain()
    world.assert_each_arrived_once(
        [("loud/a", INVOICE.upper()), ("strict/a", INVOICE), ("strict/copy of a", INVOICE)]
    )
    assert [each.data["route"] for each in world.events("step.completed")] == ["loud", "strict"]
    (row,) = rows(world)
    assert (row.state, list(row.deliveries)) == ("delivered", ["1:loud", "1.1:strict", "1.2:strict"])
    story = command("trace", "a").out
    assert "along the routes strict, loud" in story
    assert "route strict: step 1 (own:Strict) failed" in story


def test_a_file_is_rejected_only_if_no_route_has_it(world):
    check = {"type": "validate", "xml": True}
    routes = {"picky": route(None, check), "copy": route({"match": "b"})}
    reroute(world, routes, source={"reject_to": str(world.source.path / "bad")})
    put(world, a=NOTE, b=NOTE)
    world.run()
    assert world.source.names() == ["b", "bad/a", "bad/a.reason.txt"]
    assert (world.destination.names(), [each.name for each in world.concerns()]) == (["copy/b"], ["b"])


def test_a_route_that_is_down_holds_up_no_other_and_keeps_its_order(world):
    reroute(
        world, {"far": route(None, "Upper", name="%Sequence%-*"), "near": route()}, order="name", retries=0
    )
    put(world, a=NOTE, b=NOTE)
    assert len(world.run(refusing("far")).failed) == 2
    put(world, c=NOTE)
    world.run(refusing("far"))
    assert world.destination.visible() == ["near/a", "near/b", "near/c"]
    assert [each["name"] for each in world.run().delivered] == ["1-a", "2-b", "3-c"]
    world.assert_tidy()


def test_a_file_owed_to_a_route_that_is_gone_can_be_given_up(world, command):
    reroute(world, {"strict": route(None, "Strict"), "copy": route()})
    put(world, a=INVOICE)
    world.run()
    (failure,) = reroute(world, {"copy": route(), "new": route()}).run().failed
    status = command("status")
    assert (status.code, "owed to 'strict', which is no longer configured" in status.out) == (1, True)
    assert command("resolve", failure["id"], "--route", "strict", "--discard").code == 0
    world.drain()
    world.assert_each_arrived_once([("copy/a", INVOICE)])
    assert world.stored("retained") == [INVOICE]


def test_a_route_whose_steps_leave_nothing_is_done(world):
    reroute(world, {"none": route(None, "Filter")})
    put(world, a=NOTE)
    assert world.run().state == "succeeded"
    world.assert_each_arrived_once([])
    assert [each.state for each in rows(world)] == ["skipped"]


class TestSequences:
    def routes(self, *steps, erp="erp"):
        numbered = {"name": "%Sequence%"}
        return {
            erp: route({"match": "o*"}, *steps, folder="erp", **numbered),
            "rest": route("otherwise", **numbered) | {"sequence": {"start": 70}},
        }

    def test_each_route_counts_for_itself_and_a_refused_file_leaves_no_gap(self, world):
        reroute(world, self.routes("Strict"), order="name")
        put(world, a=NOTE, o1=ORDER, o2=INVOICE, o3=ORDER, z=NOTE)
        world.run()
        assert world.destination.names() == ["erp/1", "erp/2", "rest/70", "rest/71"]

    def test_a_number_that_did_not_go_is_used_again_also_by_a_newer_version(self, world):
        reroute(world, self.routes(), retries=0)
        for content in (ORDER, ORDER, INVOICE):
            put(world, o=content)
            assert world.run(refusing("erp")).failed
        world.run()
        assert world.destination.files() == {"erp/1": INVOICE}

    def test_the_count_goes_on_when_a_destination_becomes_a_route_and_that_is_renamed(self, world):
        world.configure(destination={"path": str(world.destination.path / "erp"), "name": "%Sequence%"})
        for name in ("erp", "sap", "erp", None):
            put(world, o=ORDER)
            world.run()
            world.let_receiver_act()
            reroute(world, self.routes(erp=name or "erp"))
        assert sorted(name for name, _ in world.received()) == ["erp/1", "erp/2", "erp/3", "erp/4"]

    def test_two_routes_to_one_place_share_a_count(self, world):
        both = {"folder": "x", "name": "%Sequence%"}
        reroute(world, {"a": route({"match": "a*"}, **both), "b": route("otherwise", **both)})
        put(world, a1=NOTE, a2=NOTE, b=NOTE)
        world.run()
        assert world.destination.names() == ["x/1", "x/2", "x/3"]

    def test_a_step_sees_the_number_that_the_name_gets(self, world):
        reroute(world, self.routes({"type": "zip", "member": "%Sequence%.xml"}))
        put(world, a=NOTE, o=ORDER)
        world.run()
        assert zipfile.ZipFile(world.destination.path / "erp/1").namelist() == ["1.xml"]

    def test_outputs_that_show_no_number_leave_no_gap_in_those_of_a_step(self, world):
        reroute(world, {"erp": route(None, {"type": "zip", "name": "%Sequence%.zip"}, "Twice")})
        for name in "ab":
            put(world, **{name: NOTE})
            world.run()
        assert world.destination.names() == [
            "erp/1.zip",
            "erp/2.zip",
            "erp/copy of 1.zip",
            "erp/copy of 2.zip",
        ]

    def test_a_plain_transfer_starts_where_another_tool_stopped(self, world):
        for start in (4712, 100):
            world.configure(destination={"name": "%Sequence%"}, sequence={"start": start})
            put(world, a=NOTE)
            world.run()
        assert world.destination.names() == ["4712", "4713"]


class TestGroups:
    def shops(self, world, step, **transfer):
        top = {
            "connections": {name: {"type": "file", "data": {"id": name}} for name in ("north", "south")},
            "groups": {"shops": {"members": ["north", "south"], "parallel": 1}},
        }
        routes = {"shops": route(None, step, connection="shops", folder="{CP:/id}"), "copy": route()}
        put(reroute(world, routes, top=top, **transfer), a=INVOICE)

    def test_steps_read_each_members_data(self, world):
        self.shops(world, {"type": "zip", "member": "{CP:/id}.xml"})
        world.run()
        for shop in ("north", "south"):
            assert zipfile.ZipFile(world.destination.path / shop / "a.zip").namelist() == [f"{shop}.xml"]

    def test_other_steps_run_once_for_all_members(self, world):
        self.shops(world, "Upper")
        world.run()
        assert world.destination.names() == ["copy/a", "north/a", "south/a"]
        assert len(world.events("step.completed")) == 1

    def test_a_routes_name_stands_for_its_members(self, world, command):
        self.shops(world, "Strict")
        (failure,) = world.run().failed
        assert failure["error"].startswith("failed for shops/north, shops/south. ")
        command("resolve", failure["id"], "--route", "shops", "--discard")
        world.drain()
        world.assert_each_arrived_once([("copy/a", INVOICE)])

    def test_a_source_group_has_routes_whose_steps_read_its_data(self, world):
        top = {
            "connections": {name: {"type": "file", "data": {"id": name}} for name in ("north", "south")},
            "groups": {"shops": ["north", "south"]},
        }
        routes = {
            "erp": route({"xpath": "/Order"}, {"type": "zip", "name": "{CP:/id}.zip"}),
            "rest": route("otherwise"),
        }
        reroute(
            world, routes, top=top, source={"connection": "shops", "path": f"{world.source.path}/{{CP:/id}}"}
        )
        put(world, **{"north/a": ORDER, "south/a": ORDER, "south/b": NOTE})
        assert world.run().state == "succeeded"
        assert world.destination.names() == ["erp/north.zip", "erp/south.zip", "rest/b"]


def test_a_batch_goes_through_each_routes_steps(world):
    reroute(world, {"plain": route(), "two": route(None, "Twice")}, source={"batch": {"name": "all.zip"}})
    put(world, a=NOTE, b=ORDER)
    assert world.run().state == "succeeded"
    sent = world.destination.files()
    assert list(sent) == ["plain/all.zip", "two/all.zip", "two/copy of all.zip"]
    assert zipfile.ZipFile(io.BytesIO(sent["two/all.zip"])).namelist() == ["a", "b"]
    assert [len(each.data["paths"]) for each in world.events("file.carried")] == [3, 3]


def test_one_route_is_replayed_with_the_bytes_and_names_that_it_had(world, command):
    reroute(world, {"erp": route(None, "Upper", "Twice", name="%Sequence% *"), "copy": route()}, retain=True)
    put(world, a=NOTE)
    world.run()
    world.let_receiver_act()
    reroute(world, {"erp": route({"match": "b"}, "Filter", name="%Sequence% *"), "copy": route()})
    assert command("replay", "a", "--route", "erp", "--reason", "lost").code == 0
    assert world.destination.files() == {"erp/1 a": NOTE.upper(), "erp/2 copy of a": NOTE.upper()}


@pytest.mark.parametrize("others", [{}, {"copy": route()}])
def test_an_output_that_was_never_stored_is_replayed_from_the_copy_that_a_step_kept(world, command, others):
    reroute(world, {"erp": route(None, {"type": "gzip"}, {"type": "bulk_log"})} | others)
    put(world, a=NOTE)
    world.run()
    sent = world.destination.files()["erp/a.gz"]
    world.let_receiver_act()
    assert not world.events("file.prepared")
    assert command("replay", "a", "--route", "erp", "--reason", "lost").code == 0
    assert world.destination.files() == {"erp/a.gz": sent}


def test_an_inferred_delivery_is_replayed_through_its_routes_steps(nursery, world, command):
    reroute(world, {"erp": route(None, "Upper"), "none": route(None, "Filter")})
    put(world, a=NOTE)
    nursery.run(world, "after rename .tmp>")
    world.drain()
    assert [each.data["inferred"] for each in world.events("file.delivered")] == [True]
    assert command("replay", "a", "--route", "erp", "--reason", "lost").code == 0
    assert world.destination.files() == {"erp/a": NOTE.upper()}


@pytest.mark.parametrize("others", [{}, {"copy": route()}])
@pytest.mark.parametrize("decision", ["delivered", "resend"])
def test_a_doubt_at_one_route_is_settled_by_its_name(nursery, world, command, others, decision):
    reroute(world, {"erp": route(None, "Upper", witness=False)} | others)
    put(world, a=NOTE)
    nursery.run(world, "after rename /erp/a")
    world.let_receiver_act()
    (doubt,) = world.run().in_doubt
    assert f"resolve {doubt['id']} --route erp --{decision}" in command("status").out
    (world.source.path / "a").unlink()
    assert command("resolve", doubt["id"], "--route", "erp", f"--{decision}").code == 0
    world.drain()
    times = 2 if decision == "resend" else 1
    assert world.received() == {("erp/a", NOTE.upper()): times} | {(f"{each}/a", NOTE): 1 for each in others}
    assert world.concerns() == []


def test_a_newer_version_waits_for_an_older_one_that_is_owed_to_its_routes_former_name(world):
    def routes(name):
        return reroute(
            world,
            {name: route(folder="erp", if_exists="overwrite"), "copy": route(if_exists="number")},
            retries=0,
        )

    put(routes("erp"), a=ORDER)
    world.run(refusing("erp"))
    put(routes("sap"), a=INVOICE)
    world.run()
    assert world.destination.visible() == ["copy/a", "copy/a_1"]


def test_a_file_that_every_route_refuses_is_no_reason_for_an_early_run(world):
    reroute(world, {"a": route(None, "Strict"), "b": route(None, "Upper", "Strict")})
    put(world, a=INVOICE)
    assert world.run().retry_at is None


def test_a_repeat_is_held_before_any_route_gets_it(world):
    reroute(world, BY_KIND, duplicates="1d", order="name")
    put(world, a=ORDER, b=ORDER)
    assert [each["source_name"] for each in world.run().held] == ["b"]
    assert world.destination.names() == ["erp/a"]


def test_a_dry_run_says_which_routes_are_certain_without_reading_a_file(world, command):
    routes = {
        "csv": route({"match": "*.csv"}, name="%Sequence%"),
        "erp": route({"match": "*.xml", "xpath": "/Order"}),
    }
    reroute(world, routes | {"rest": route("otherwise")}, order="name")
    put(world, **{"a.csv": NOTE, "b.xml": ORDER, "c.txt": NOTE, "d.csv": NOTE})
    out = world.destination.path
    assert command("run", "job", "--dry-run").out.splitlines()[:4] == [
        f"a.csv -> {out}/csv/1 (csv)",
        f"b.xml -> {out}/erp/b.xml (perhaps erp), {out}/rest/b.xml (perhaps rest)",
        f"c.txt -> {out}/rest/c.txt (rest)",
        f"d.csv -> {out}/csv/2 (csv)",
    ]
    reroute(world, routes)
    assert "c.txt -> no route takes it" in command("run", "job", "--dry-run").out


def test_check_states_each_routes_guarantee_and_tries_each_destination(world, command):
    reroute(world, {"safe": route(), "direct": route(None, publish="direct")})
    outcome = command("check", "--connect")
    assert "job, route safe: each file arrives whole and once" in outcome.out
    assert "job, route direct: a partial file is visible" in outcome.out
    assert "job destination direct" in outcome.out


def test_a_replay_that_is_stuck_at_one_route_holds_up_no_other(world, command):
    reroute(world, {"erp": route(), "wms": route()}, retain=True)
    put(world, a=NOTE)
    world.run()
    (world.destination.path / "wms/a").unlink()
    codes = [
        command("replay", "a", "--route", name, "--reason", "lost").code for name in ("erp", "wms", "erp")
    ]
    assert world.destination.files() == {"erp/a": NOTE, "wms/a": NOTE}
    assert (codes[0], codes[2]) == (1, 2)


@pytest.mark.parametrize("by_routes", [False, True])
def test_overwrite_never_replaces_another_part_of_the_same_file(world, by_routes):
    same = {"folder": "x", "name": "out", "if_exists": "overwrite"}
    if by_routes:
        reroute(world, {"a": route(None, "Upper", **same), "b": route(**same)})
    else:
        reroute(world, {"a": route(None, {"type": "split", "format": "lines", "records": 1}, **same)})
    put(world, a=b"x\nx\n")
    for _ in range(2):
        (failure,) = world.run().failed
        assert "another part of the same file" in failure["error"]
    world.let_receiver_act()
    assert world.run().state == "succeeded"
    world.let_receiver_act()
    expected = {b"X\nX\n": 1, b"x\nx\n": 1} if by_routes else {b"x\n": 2}
    assert world.received() == {("x/out", content): times for content, times in expected.items()}


def test_a_cause_that_routes_share_is_given_once(world):
    convert = {"type": "convert", "from": "csv", "to": "json"}
    put(reroute(world, {"a": route(None, convert), "b": route(None, convert)}), a=b"")
    (failure,) = world.run().failed
    assert failure["error"].startswith("failed for a, b. a, b: step 1 (convert) failed: the file is empty")
