"""A hold means what it says: every file that is due one gets it, and a release waives only what was shown."""

import os
from collections import Counter

import pytest

from ferrybus.endpoints import Unreachable
from ferrybus.foundation.errors import UsageError
from ferrybus.transfer.actions.resolve import resolve
from tests.support.acts import failing
from tests.transfer.scenarios import OTHER, PAYMENT

CUT_OFF = {"not_after": "15:30", "timezone": "UTC"}


def decide_on_all(world, decision):
    for each in world.concerns():
        world.with_storage(lambda storage, each=each: resolve(storage.log, each.id, decision))


def partner_is_down():
    return failing("before list /destination", Unreachable("connection refused"), always=True)


@pytest.mark.parametrize("settings", [{}, {"order": "name"}, {"parallel": 2}])
def test_files_that_an_outage_left_untried_are_late_too(world, set_time, settings):
    world.configure(**CUT_OFF, **settings, retries=0)
    for number in range(100):
        world.source.put(f"{number}.xml", b"%d" % number)
    set_time("2027-06-01 15:00Z")
    assert world.run(partner_is_down()).state == "failed"
    set_time("2027-06-02 06:30Z")
    assert len(world.run().held) == 100
    assert world.destination.names() == []


def test_files_behind_a_failed_one_keep_the_day_on_which_they_were_found(world, set_time):
    world.configure(**CUT_OFF, on_error="stop", retries=0)
    world.source.put("a", PAYMENT)
    world.source.put("b", OTHER)
    set_time("2027-06-01 15:00Z")
    world.run(partner_is_down())
    world.source.take("a")
    os.chmod(world.source.path / "b", 0o640)
    set_time("2027-06-02 06:30Z")
    assert [each["source_name"] for each in world.run().held] == ["b"]


def test_a_file_that_is_late_and_a_repeat_shows_both(world, set_time):
    world.configure(**CUT_OFF, duplicates="7d").eager_receiver = True
    set_time("2027-06-01 15:00Z")
    world.source.put("a", PAYMENT)
    world.run()
    set_time("2027-06-01 16:00Z")
    world.source.put("b", PAYMENT)
    (held,) = world.run().held
    assert "it is late" in held["reason"]
    assert "the same content as a" in held["reason"]
    decide_on_all(world, "release")
    assert [each["source_name"] for each in world.run().delivered] == ["b"]


@pytest.mark.parametrize("decision", ["release", "resend"])
def test_a_file_released_as_late_is_held_again_if_it_has_become_a_repeat(world, set_time, decision):
    world.configure(**CUT_OFF, duplicates="7d").eager_receiver = True
    set_time("2027-06-01 16:00Z")
    world.source.put("a", PAYMENT)
    world.run()
    set_time("2027-06-02 09:00Z")
    world.source.put("again", PAYMENT)
    assert len(world.run().delivered) == 1
    world.resolve(decision)
    (held,) = world.run().held
    assert held["reason"].startswith("it has the same content as again")
    assert world.received() == Counter([("again", PAYMENT)])


def test_a_file_released_as_a_repeat_is_held_again_if_it_has_become_late(world, set_time):
    world.configure(**CUT_OFF, duplicates="7d").eager_receiver = True
    set_time("2027-06-01 15:00Z")
    world.source.put("a", PAYMENT)
    world.source.put("b", PAYMENT)
    world.run()
    world.resolve("release")
    set_time("2027-06-01 15:31Z")
    assert world.run().held[0]["reason"].startswith("it is late")


def test_a_late_set_is_held_at_once_and_goes_after_one_round_of_releases(world, set_time):
    world.configure(source={"set": {"manifest": "*.lst"}}, **CUT_OFF)
    for name, content in {"a": PAYMENT, "b": OTHER, "1.lst": b"a\nb"}.items():
        world.source.put(name, content)
    set_time("2027-06-01 16:00Z")
    assert [each["source_name"] for each in world.run().held] == ["a", "b"]
    for each in [each for each in world.concerns() if each.state == "held"]:
        world.with_storage(lambda storage, each=each: resolve(storage.log, each.id, "release"))
    world.run()
    assert world.destination.names() == ["1.lst", "a", "b"]


def test_a_held_file_keeps_its_id_when_its_mode_changes(world, set_time):
    world.configure(**CUT_OFF).source.put("a", PAYMENT)
    set_time("2027-06-01 16:00Z")
    held = world.run().held
    os.chmod(world.source.path / "a", 0o640)
    set_time("2027-06-02 06:00Z")
    assert world.run().held == held


@pytest.mark.parametrize("decision", ["release", "drop"])
def test_the_verbs_of_held_files_take_no_other(world, decision):
    world.source.put("a", PAYMENT)
    world.destination.put("a", OTHER)
    world.run()
    with pytest.raises(UsageError, match="a is not held"):
        world.resolve(decision)


def test_held_files_are_released_and_dropped_by_command(project):
    project.configure(extra="duplicates: 1d\norder: name", after="{move_to: sent}")
    for name in "abcd":
        project.write(f"in/{name}", PAYMENT)
    (result,) = project.ferrybus("run", "t", "--json").json[-1:]
    assert project.ferrybus("drop", result["held"][0]["id"], "--reason", "sent by mistake").code == 0
    assert project.ferrybus("release", "--all", "t").code == 0
    assert project.ferrybus("run", "t").code == 0
    assert (project.names("out"), project.names("sent")) == (["a", "c", "d"], ["a", "b", "c", "d"])
    assert "no held files" in project.ferrybus("release", "--all", "t").err
