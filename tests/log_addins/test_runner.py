"""Users' addins under `serve`, after `run`, and through `ferrybus addin`."""

import json
import signal
import subprocess
from datetime import timedelta

import pytest

from ferrybus.bus import wire
from ferrybus.cli.main import execute
from ferrybus.foundation import clock
from ferrybus.log_addins import feeding
from tests.support.project import COMMAND
from tests.support.servers import wait_until
from tests.support.world import World

ADDINS = '''
import asyncio, sys, time
from ferrybus.log_addins import *

class NoteSettings(Settings):
    token: Secret | None = None

class Note(Addin):
    """Writes down each message. Files beside the configuration make it misbehave."""
    settings: NoteSettings

    def handle(self, events):
        root = self.settings.config_folder
        for event in events:
            while (root / f"{self.context.name}.hang").exists():
                time.sleep(0.01)
            if (root / f"{self.context.name}.down").exists():
                raise eval((root / f"{self.context.name}.down").read_text())
            if not (root / "mended").exists():
                if event.message.startswith("bug"):
                    raise KeyError(self.settings.token and self.settings.token.reveal())
                if event.message.startswith("never") or event.type == "addin.set_aside":
                    raise CannotHandle("not for me")
            with (root / f"{self.context.name}.seen").open("a") as file:
                print(event.message, file=file)

class AsyncNote(Note):
    async def handle(self, events):
        await asyncio.sleep(0)
        super().handle(events)
'''
OURS = 'Source = "app"'


class Bus(World):
    def with_addins(self, **addins):
        (self.root / "plugins").mkdir(exist_ok=True)
        (self.root / "plugins/notes.py").write_text(ADDINS)
        config = json.loads(self.config.read_text())
        config["addins"] = {
            name: {"type": "notes:Note", "filter": OURS} | own for name, own in addins.items()
        }
        self.config.write_text(json.dumps(config))
        return self

    def send(self, *messages, level="info"):
        events = [wire.client_event(message, source="app", level=level) for message in messages]
        self.with_storage(lambda storage: storage.log.append(events))

    def seen(self, name="a"):
        """In the order of first sight, since events come at least once."""
        path = self.root / f"{name}.seen"
        return list(dict.fromkeys(path.read_text().splitlines())) if path.exists() else []

    def ferrybus(self, *arguments):
        return execute([*map(str, arguments), "-c", str(self.config)])


@pytest.fixture
def bus(tmp_path, monkeypatch):
    monkeypatch.setattr(feeding, "FIRST_PAUSE", 0.001)
    return Bus(tmp_path).with_addins(a={})


@pytest.fixture
def serve(bus):
    processes = []

    def start():
        processes.append(
            subprocess.Popen(
                [COMMAND, "serve", "--without", "console", "-c", bus.config],
                stdout=subprocess.PIPE,
                text=True,
            )
        )
        assert processes[-1].stdout.readline().startswith("serving")
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


def standing(bus, capsys, name="a"):
    capsys.readouterr()
    code = bus.ferrybus("status", "--json")
    (line,) = [
        each for each in map(json.loads, capsys.readouterr().out.splitlines()) if each.get("addin") == name
    ]
    return line | {"code": code}


@pytest.mark.parametrize("kind", ["notes:Note", "notes:AsyncNote"])
def test_an_addin_sees_matching_events_in_order_and_goes_on_from_its_cursor(bus, capsys, kind):
    bus.with_addins(a={"type": kind, "filter": 'EntryType = "Error"'})
    messages = [str(number) for number in range(1200)]
    bus.send("quiet")
    bus.send(*messages, level="error")
    assert standing(bus, capsys)["lag"] == 1201
    assert [bus.ferrybus("addin", "run", "a") for _ in range(2)] == [0, 0]
    assert (bus.root / "a.seen").read_text().splitlines() == messages
    assert (standing(bus, capsys)["lag"], standing(bus, capsys)["state"]) == (0, "current")


def test_start_now_passes_over_the_past_only_the_first_time(bus):
    bus.with_addins(a={"start": "now"}).send("old")
    bus.ferrybus("addin", "run", "a")
    bus.send("new")
    bus.ferrybus("addin", "run", "a")
    assert bus.seen() == ["new"]


def test_replay_gives_the_events_from_a_position_again(bus):
    bus.send("1", "2", "3")
    bus.ferrybus("addin", "run", "a")
    assert bus.ferrybus("addin", "replay", "a", 2) == 0
    assert (bus.root / "a.seen").read_text().split() == ["1", "2", "3", "2", "3"]


def test_bad_events_are_set_aside_the_rest_go_on_and_a_retry_outlasts_pruning(bus, capsys):
    bus.with_addins(a={"token": "hunter2"}).send("1", "never", "2", "bug a", "bug b", "3")
    assert bus.ferrybus("addin", "run", "a") == 0
    assert bus.seen() == ["1", "2", "3"]
    assert (standing(bus, capsys)["set_aside"], standing(bus, capsys)["code"]) == (3, 1)
    assert "hunter2" not in repr(bus.events())
    assert bus.ferrybus("addin", "retry", "a") == 1
    tomorrow = dict.fromkeys(("info", "warning", "error"), clock.now() + timedelta(days=1))
    assert bus.with_storage(lambda storage: storage.log.prune(tomorrow)) >= 6
    assert bus.ferrybus("addin", "aside", "a") == 0
    assert "bug b" in capsys.readouterr().out
    (bus.root / "mended").touch()
    assert [bus.ferrybus("addin", "drop", "a", 2), bus.ferrybus("addin", "retry", "a")] == [0, 0]
    assert (bus.seen(), standing(bus, capsys)["code"]) == (["1", "2", "3", "bug a", "bug b"], 0)


@pytest.mark.parametrize(
    "error", ["Unavailable('down')", "ConnectionError()", "RuntimeError()", "SystemExit(3)"]
)
def test_an_outage_sets_nothing_aside_and_is_recorded_once(bus, capsys, error):
    (bus.root / "a.down").write_text(error)
    bus.send("1", "2", "3")
    assert [bus.ferrybus("addin", "run", "a") for _ in range(2)] == [1, 1]
    assert standing(bus, capsys)["state"] == "failing"
    (bus.root / "a.down").unlink()
    assert bus.ferrybus("addin", "run", "a") == 0
    assert bus.seen() == ["1", "2", "3"]
    assert [event.type for event in bus.events()][3:] == ["addin.failing", "addin.recovered"]


def test_skip_gets_an_addin_past_an_event(bus):
    bus.send("bug")
    assert bus.ferrybus("addin", "run", "a") == 1
    assert bus.ferrybus("addin", "skip", "a") == 0
    assert len(bus.events("addin.set_aside")) == 1


def test_addins_that_fail_on_news_of_failures_do_not_feed_each_other(bus):
    bus.with_addins(a={"filter": ""}, b={"filter": ""}).send("never")
    for name in "ababab":
        bus.ferrybus("addin", "run", name)
    assert len(bus.events("addin.set_aside")) == 6


def test_a_run_catches_addins_up_and_their_trouble_never_changes_its_exit_code(bus, capsys):
    delivered = {"filter": 'Type = "file.delivered"'}
    bus.with_addins(
        a=delivered, down=delivered, hung=delivered | {"time_limit": "50ms"}, wrong={"type": "nothing"}
    )
    (bus.root / "down.down").write_text("OSError()")
    (bus.root / "hung.hang").touch()
    bus.source.put("x", b"1")
    assert bus.ferrybus("run", "job") == 0
    (bus.root / "hung.hang").unlink()
    assert len(bus.seen()) == 1
    complaints = capsys.readouterr().err
    assert all(words in complaints for words in ("addin down", "time_limit", "no addin type 'nothing'"))
    assert bus.ferrybus("check") == 2


def test_a_bad_filter_is_a_mistake_in_the_configuration(bus, capsys):
    assert bus.with_addins(a={"filter": "Sorce = 1"}).ferrybus("serve") == 2
    assert "Source" in capsys.readouterr().err


def test_under_serve_a_failing_or_hanging_addin_holds_up_nobody_and_later_catches_up(bus, serve):
    bus.with_addins(a={}, down={}, hung={"time_limit": "100ms"})
    (bus.root / "down.down").write_text("RuntimeError()")
    (bus.root / "hung.hang").touch()
    service = serve()
    for message in "123":
        bus.send(message)
        wait_until(lambda message=message: message in bus.seen(), "the event")
    wait_until(lambda: len(bus.events("addin.failing")) == 2, "both to be reported")
    (bus.root / "down.down").unlink()
    (bus.root / "hung.hang").unlink()
    wait_until(lambda: len(bus.events("addin.recovered")) == 2, "both to recover")
    wait_until(lambda: len(bus.seen("down")) == len(bus.seen("hung")) == 3, "the rest")
    assert (bus.seen("down"), (bus.root / "hung.seen").read_text().split()) == (
        ["1", "2", "3"],
        ["1", "2", "3"],
    )
    assert bus.ferrybus("addin", "replay", "a") == 0
    wait_until(lambda: (bus.root / "a.seen").read_text().split() == [*"123123"], "the service to replay")
    (bus.root / "hung.hang").touch()
    bus.send("4")
    wait_until(lambda: "4" in bus.seen(), "the event")
    service.send_signal(signal.SIGTERM)
    assert service.wait() == 0
    assert bus.events("service.stopped")


@pytest.mark.slow
def test_a_second_service_takes_an_addin_over_only_when_the_first_dies(bus, serve):
    first = serve()
    bus.send("1")
    wait_until(
        lambda: bus.with_storage(lambda storage: storage.log.cursors()).get("addin/a") and bus.seen(),
        "the event",
    )
    serve()
    bus.send("2")
    wait_until(lambda: "2" in bus.seen(), "the event")
    assert (bus.root / "a.seen").read_text().split() == ["1", "2"]
    first.kill()
    bus.send("3")
    wait_until(lambda: bus.seen() == ["1", "2", "3"], "the takeover")


def test_an_addin_that_hangs_while_it_is_made_does_not_hold_up_a_transfer(bus, monkeypatch):
    monkeypatch.setattr("ferrybus.service.operations.running._CATCH_UP_SECONDS", 0.05)
    bus.with_addins(a={"type": "notes:Stuck"}).source.put("x", b"1")
    with (bus.root / "plugins/notes.py").open("a") as file:
        file.write("class Stuck(Note):\n    def __init__(self, settings):\n        time.sleep(1000)\n")
    assert (bus.ferrybus("run", "job"), bus.destination.names()) == (0, ["x"])


def test_an_input_that_cannot_acknowledge_is_reported_once_and_not_as_recovering(bus, serve):
    (bus.root / "plugins/inputs.py").write_text(
        "from ferrybus.config.sections.inputs import Input\n"
        "class Deaf(Input):\n"
        "    async def run(self, accept):\n"
        "        await accept([b'junk'])\n"
        "        with (self.settings.config_folder / 'tries').open('a') as file:\n"
        "            file.write('x')\n"
        "        raise OSError('cannot acknowledge')\n"
    )
    bus.config.write_text(json.dumps({"inputs": {"deaf": {"type": "inputs:Deaf"}}}))
    (bus.root / "tries").touch()
    serve()
    wait_until(lambda: len((bus.root / "tries").read_text()) >= 2, "a second try")
    assert [event.type for event in bus.events() if "input" in event.headers] == [
        "input.rejected",
        "input.failing",
    ]
