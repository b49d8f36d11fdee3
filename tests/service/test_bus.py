"""`ferrybus.Bus` and `ferrybus.AsyncBus`."""

import asyncio
import re
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import ferrybus
from tests.support.project import REPOSITORY, config, project, transfer  # noqa: F401

GATE = """
import threading
from ferrybus.processing_steps import Step

reached, opened = threading.Event(), threading.Event()

class Gate(Step):
    def process(self, file, context):
        reached.set()
        while not opened.wait(0.01):
            context.check_stop()
        yield file
"""


@pytest.fixture
def site(project):  # noqa: F811
    project.configure()
    project.write("in/a.csv")
    return project


@pytest.fixture
def gate(site):
    site.write("plugins/bus_gate.py", GATE)
    site.configure(extra="steps: [{type: 'bus_gate:Gate'}]")
    yield (module := sys.modules[type(site.load().transfers["t"].steps[0].step).__module__])
    module.opened.set()


def test_a_run_has_the_commands_result_and_leaves_the_program_alone(site, capsys, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: pytest.fail("a signal handler was set"))
    bus = ferrybus.Bus("ferrybus.yaml")
    monkeypatch.chdir("/")
    result = bus.run("t")
    assert (result.state, [each["name"] for each in result.delivered]) == ("succeeded", ["a.csv"])
    assert bus.run("t").state == "empty"
    assert bus.status().ok
    assert capsys.readouterr() == ("", "")
    monkeypatch.undo()
    (shown,) = site.ferrybus("run", "t", "--json", "-c", bus.config).json
    assert all(hasattr(result, key) for key in shown)


def test_a_failed_file_is_in_the_result_and_the_status(site):
    site.write("out/a.csv", "older")
    bus = ferrybus.Bus()
    assert bus.run("t").state == "failed"
    status = bus.status()
    assert (status.ok, [(each.name, each.state) for each in status.concerns]) == (
        False,
        [("a.csv", "failed")],
    )


def test_check_gives_guarantees_or_raises_with_the_mistakes(site):
    result = ferrybus.Bus().check(connect=True)
    assert result.ok
    assert result.connections
    assert [each.guarantee for each in result.guarantees] == [
        site.ferrybus("check", "--json").json[0]["guarantee"]
    ]
    with pytest.raises(ferrybus.UsageError, match="no transfer or routine 'x'"):
        ferrybus.Bus().run("x")
    site.configure(extra="retrys: 1")
    with pytest.raises(ferrybus.ConfigError, match=r"ferrybus\.yaml:11: .*retries"):
        ferrybus.Bus().check()


def test_threads_run_different_transfers_side_by_side(site):
    names = [f"t{number}" for number in range(4)]
    parts = (transfer(name, path=f"in/{name}", source="quiet_for: 0") for name in names)
    site.write("ferrybus.yaml", "transfers:\n" + "".join(parts))
    files = [site.write(f"in/{name}/{name}-{number}").name for name in names for number in range(10)]
    with ThreadPoolExecutor(4) as threads:
        assert [len(each.delivered) for each in threads.map(ferrybus.Bus().run, names)] == [10] * 4
    assert site.names("out") == sorted(files)


def test_a_second_run_is_busy_and_a_cancelled_one_loses_nothing(site, gate):
    async def main():
        bus = ferrybus.AsyncBus()
        first = asyncio.create_task(bus.run("t"))
        assert await asyncio.to_thread(gate.reached.wait, 30)
        with pytest.raises(ferrybus.Busy):
            ferrybus.Bus().run("t")  # which also works where a loop is running
        first.cancel()
        with pytest.raises(asyncio.CancelledError):
            await first
        assert (site.names("in"), site.names("out")) == (["a.csv"], [])
        gate.opened.set()
        assert (await bus.run("t")).state == "succeeded"
        assert (await bus.status()).ok
        assert (await bus.check()).ok

    asyncio.run(main())


def test_ctrl_c_stops_the_run_before_it_reaches_the_program(site, gate):
    def press():
        gate.reached.wait(30)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    threading.Thread(target=press).start()
    with pytest.raises(KeyboardInterrupt):
        ferrybus.Bus().run("t")
    signal.signal(signal.SIGUSR1, before)
    gate.opened.set()
    assert ferrybus.Bus().run("t").state == "succeeded"


def test_the_environment_reaches_steps_and_routines(site, monkeypatch):
    step = """steps: [{type: command, command: [sh, -c, 'printenv FERRYBUS_ENV'], unread_input: ignore}]"""
    site.write(
        "ferrybus.yaml",
        config(source="quiet_for: 0", extra=step)
        + "routines: {night: {tasks: {send: {type: transfer, transfer: t}}}}\n"
        + "environments: {test: {state: s-test}, live: {state: s-live, shares: [t]}}\n",
    )
    with pytest.raises(ferrybus.UsageError, match="environment"):
        ferrybus.Bus().run("t")
    monkeypatch.setenv("FERRYBUS_ENV", "live")
    bus = ferrybus.Bus(env="test")
    assert bus.run("t").failed == []
    site.write("in/b.csv")
    with pytest.raises(ferrybus.UsageError, match=r"'night' is a routine\. Call run_routine"):
        bus.run("night")
    with pytest.raises(ferrybus.UsageError, match="'t' is a transfer"):
        asyncio.run(ferrybus.AsyncBus(env="test").run_routine("t"))
    result = bus.run_routine("night")
    assert (result.state, result.tasks["send"].state) == ("succeeded", "succeeded")
    assert site.files("out") == {"a.csv": b"test\n", "b.csv": b"test\n"}
    assert not (site / "s-live").exists()


def examples(monkeypatch):
    def decorator(**options):
        return lambda function: function

    monkeypatch.setitem(sys.modules, "airflow.sdk", SimpleNamespace(dag=decorator, task=decorator))
    monkeypatch.setitem(sys.modules, "airflow.exceptions", SimpleNamespace(AirflowSkipException=LookupError))
    page = (REPOSITORY / "docs/how-to/airflow-and-cron.md").read_text(encoding="utf-8")
    return re.findall(r"```python\n(.*?)```", page.replace("/etc/ferrybus/", ""), re.DOTALL)


def test_the_manuals_examples_run(site, monkeypatch, capsys):
    site.configure(name="payments")
    plain, dag = examples(monkeypatch)
    exec(plain, {})
    assert capsys.readouterr().out.startswith("succeeded\na.csv ")
    with pytest.raises(LookupError, match="no files"):
        exec(dag, {})
    site.write("in/b.csv")
    exec(dag, {})
    assert site.names("out") == ["a.csv", "b.csv"]


def test_the_airflow_task_is_not_skipped_while_its_files_wait(site, monkeypatch):
    site.write(
        "ferrybus.yaml",
        "connections: {bank: {type: file, path: out}}\ntransfers:\n  payments:\n"
        "    source: {type: file, path: in, after: delete, quiet_for: 0}\n    destination: {connection: bank}\n",
    )
    assert site.ferrybus("pause", "--connection", "bank").code == 0
    with pytest.raises(RuntimeError, match="bank"):
        exec(examples(monkeypatch)[1], {})
