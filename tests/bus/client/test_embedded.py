import asyncio
import fcntl
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ferrybus import AsyncLogClient, Backlog, BadEvent, LogClient, LogError, UsageError
from ferrybus.bus.client.batcher import MOST_EVENTS, Batcher
from ferrybus.bus.sqlite import file as sqlite_file
from ferrybus.bus.sqlite.file import LogFile, try_lock
from tests.bus.client.looking import (
    allow_writes,
    eventually,
    logged,
    messages,
    numbers_by_source,
    output_of,
    refuse_writes,
)
from tests.support.project import REPOSITORY


def test_an_event_is_stored_as_it_was_sent(state):
    with LogClient(state) as log:
        sent = log.send("Ended\0ä", level="warning", source="billing", headers={"batch": 42}, event_id=7)
    (event,) = logged(state)
    assert (event.id, event.message, event.level, event.source) == (sent, "Ended\0ä", "warning", "billing")
    assert (event.headers, event.data, event.stream) == ({"batch": "42"}, {"event_id": 7}, None)


def test_an_event_is_committed_without_being_asked(state):
    with LogClient(state) as log:
        log.send("a")
        assert messages(eventually(lambda: logged(state))) == ["a"]
        assert (log.wait_until_delivered(), log.backlog()) == (True, Backlog())


@pytest.mark.slow_except("log.send('b', wait=True); os.kill(os.getpid(), 9)")
@pytest.mark.parametrize(
    "ending",
    [
        "log.send('b', wait=True); os.kill(os.getpid(), 9)",
        "log.send('b'); log.flush(); os.kill(os.getpid(), 9)",
        "log.send('b'); log.close(); os.kill(os.getpid(), 9)",
        "log.send('b'); raise KeyError",
        "last.append(lambda: log.send('b'))",
    ],
)
def test_what_is_called_durable_outlives_the_process(state, program, ending):
    # The exit handler is registered before the client's own, and so runs after it.
    code = "import atexit; last = []; atexit.register(lambda: [each() for each in last])\n"
    code += f"from ferrybus import LogClient; log = LogClient(args[0]); log.send('a'); {ending}"
    program(code, state, imports=False).wait()
    assert messages(logged(state)) == ["a", "b"]


def test_importing_the_client_loads_no_heavy_library(program, state):
    code = "LogClient(args[0]).close(); print(*sys.modules)"
    assert not {"pydantic", "asyncio", "ruamel", "azure"} & set(output_of(program(code, state)).split())


def test_threads_share_a_client_and_each_keeps_its_order(state):
    def write(name):
        for number in range(3000):
            log.send(str(number), source=name, wait=number % 500 == 0)

    with LogClient(state) as log, ThreadPoolExecutor() as pool:
        list(pool.map(write, "abcd"))
    assert numbers_by_source(logged(state)) == {name: list(range(3000)) for name in "abcd"}


def test_a_forked_child_writes_on_after_its_parent_has_closed(state, program):
    code = """
        import multiprocessing
        log = LogClient(args[0], source="parent")
        forks = multiprocessing.get_context("fork")
        started, closed = forks.Event(), forks.Event()

        def child():
            log.send("1", wait=True)
            started.set()
            closed.wait()
            log.send("2")

        log.send("0")
        process = forks.Process(target=child)
        process.start()
        started.wait()
        log.close()
        closed.set()
        process.join()
    """
    assert program(code, state).wait() == 0
    assert messages(logged(state)) == ["0", "1", "2"]


def test_a_signal_handler_may_send_at_any_moment(state, program):
    code = """
        import signal
        log, ticks = LogClient(args[0], source="main"), []
        def tick(*_):
            ticks.append(log.send("0", source="tick"))
        signal.signal(signal.SIGALRM, tick)
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
        for number in range(5000):
            log.send(str(number), wait=number % 50 == 0)
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(len(ticks))
    """
    ticks = int(output_of(program(code, state)))
    assert numbers_by_source(logged(state)) == {"main": list(range(5000)), "tick": [0] * ticks}


def test_a_sender_waits_when_the_queue_is_full(state, monkeypatch):
    sent, late, taken, offer = [], [], [], Batcher.offer
    monkeypatch.setattr(Batcher, "offer", lambda *given: taken.append(offer(*given)) or taken[-1])
    may_write = threading.Event()

    def write():
        for number in range(5000):
            sent.append(log.send(str(number)))
            late.append(may_write.is_set())

    with LogClient(state, source="s") as log:
        engine = LogFile(state)
        writer = threading.Thread(target=write)
        with engine.writing():
            writer.start()
            eventually(lambda: False in taken)
            assert len(sent) == MOST_EVENTS
            may_write.set()
        writer.join()
        engine.close()
    assert late.count(False) == MOST_EVENTS
    assert [event.id for event in logged(state)] == sent


def test_a_client_lets_a_waiting_engine_go_first(state, monkeypatch):
    monkeypatch.setattr(sqlite_file, "_LONGEST_YIELD", 60)
    with LogClient(state) as log, (state / "locks/right-of-way").open("ab") as sign:
        engine, seen = LogFile(state), []
        engine.database.set_trace_callback(lambda _: seen.append(try_lock(sign, fcntl.LOCK_EX)))
        with engine.writing():
            assert seen[0] is False  # it shows the sign while it waits for its turn
        engine.close()
        fcntl.flock(sign, fcntl.LOCK_SH)
        writer = threading.Thread(target=lambda: log.send("a", wait=True))
        looks, look = [], LogFile._nobody_waits
        monkeypatch.setattr(LogFile, "_nobody_waits", lambda self: looks.append(self) or look(self))
        writer.start()
        eventually(lambda: len(looks) > 3)
        assert logged(state) == []
        monkeypatch.setattr(sqlite_file, "_LONGEST_YIELD", 0)  # but not for ever
        writer.join()
        assert messages(logged(state)) == ["a"]


def test_a_failed_commit_is_raised_and_its_events_follow_later(state):
    with LogClient(state) as log:
        refuse_writes(state)
        log.send("a")
        with pytest.raises(LogError, match="the disk is full"):
            log.flush()
        with pytest.raises(LogError, match=r"the disk is full.*not taken"):
            log.send("refused")
        allow_writes(state)
        log.flush()
        log.send("b")
    assert messages(logged(state)) == ["a", "b"]


def test_closing_says_how_many_events_it_could_not_store(state):
    log = LogClient(state)
    refuse_writes(state)
    log.send("a")
    with pytest.raises(LogError, match=r"1 event may be lost.*the disk is full"):
        log.close()
    with pytest.raises(LogError):
        log.flush()
    with pytest.raises(UsageError, match="closed"):
        log.send("b")


def test_a_failure_at_exit_is_told_once(state, program):
    LogClient(state).close()
    refuse_writes(state)
    _, err = program("LogClient(args[0]).send('a')", state).communicate()
    assert re.fullmatch(r"ferrybus: 1 event may be lost: .*the disk is full\n", err)


def test_a_bad_event_is_refused_and_the_rest_go_on(state):
    with LogClient(state) as log:
        for bad in ({"source": "ferrybus"}, {"level": "fatal"}, {"headers": {"a": "x" * 200_000}}):
            with pytest.raises(BadEvent):
                log.send("bad", **bad)
        log.send("good")
    assert messages(logged(state)) == ["good"]


@pytest.mark.anyio
async def test_tasks_share_the_async_client_and_each_keeps_its_order(state):
    async def write(name):
        for number in range(3000):
            await log.send(str(number), source=name)

    async with AsyncLogClient(state) as log:
        await log.send("0", source="first", wait=True)
        assert len(logged(state)) == 1
        await asyncio.gather(*map(write, "ab"))
    assert numbers_by_source(logged(state)) == {"first": [0], "a": list(range(3000)), "b": list(range(3000))}


@pytest.mark.parametrize(("config", "folder"), [("addins: {}", ".ferrybus"), ("state: var/log", "var/log")])
def test_a_configured_state_folder_works_before_the_service_has_run(project, config, folder):
    project.write("ferrybus.yaml", config)
    with LogClient(folder) as log:
        log.send("a")
    assert [each["message"] for each in project.ferrybus("events", "--json").json] == ["a"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (".ferybus", "not a state folder"),
        (".", "not a state folder"),
        ("ferrybus.yaml", r"is a file.*\.ferrybus"),
        (" ", "empty"),
        (None, "empty"),
        ("postgresql://me:hunter2/log", "is not a PostgreSQL URL"),
        ("https://me:hunter2@127.0.0.1:port", "the address is wrong"),
        ("Endpont=sb://127.0.0.1/;SharedAccessKey=hunter2", "no known form"),
        ("kafka:/me:hunter2@127.0.0.1/topic", "not a state folder"),
    ],
)
def test_a_mistyped_connection_string_creates_nothing_and_shows_no_secret(project, text, cause):
    project.write("ferrybus.yaml", "addins: {}")
    with pytest.raises(UsageError, match=cause) as refusal:
        LogClient(text)
    assert "hunter2" not in str(refusal.value)
    assert project.names(".") == ["ferrybus.yaml"]


def test_the_examples_on_the_client_page_run(project, program):
    project.write("ferrybus.yaml", "addins: {}")
    examples = re.findall(r"(?ms)^```python\n(.*?)^```", (REPOSITORY / "docs/how-to/client.md").read_text())
    for code in examples:
        output_of(program(code))
    assert len(logged(project / ".ferrybus")) == len(examples) == 3
