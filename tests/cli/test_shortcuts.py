"""The shortcuts at start and exit change nothing but the time. They act on a whole process, so each gets its own."""

import dataclasses
import subprocess
import sys
import typing
from textwrap import dedent

from ferrybus.cli.shortcuts.compiling import compiling_sparingly

DATACLASSES = """
    import copy, inspect, pickle
    from dataclasses import FrozenInstanceError, dataclass, field, replace

    @dataclass(frozen=True, order=True, slots=True)
    class Point:
        "With a docstring, nothing asks for its signature."
        x: int
        tags: tuple = field(default_factory=tuple, repr=False)

    @dataclass
    class Base:
        "Its methods are first reached through a subclass."
        inner: object = None

    class Child(Base):
        def __init__(self):
            super().__init__(self)

    print(Child(), Base(1) == Base(1), Base(1) == Child(), Base.__hash__)
    print(inspect.signature(Point), Point.__eq__.__qualname__, Point(x=1) < Point(2), {Point(1), Point(1)})
    print(pickle.loads(pickle.dumps(Point(3))), replace(copy.copy(Point(4)), x=5))
    try:
        Point(1).x = 2
    except FrozenInstanceError as error:
        print(error)
"""
ASYNCSSH = """
    import sys, asyncssh.crypto

    print([name for name in dir(asyncssh.crypto) if not name.startswith("_")])
    print(asyncssh.public_key.get_certificate_algs(), asyncssh.mac.get_mac_algs(), asyncssh.kex.get_kex_algs())
    print("cryptography.x509" in sys.modules, "OpenSSL" in sys.modules, file=sys.stderr)
"""
WATCHER = """
    import atexit, sys, threading
    atexit.register(lambda: print("handler", end=""))

    class Object:
        def __del__(self, write=sys.stdout.write):
            write(" teardown")

    kept = Object()
    threading.Thread(target=lambda: (threading.main_thread().join(), print("thread"))).start()
    from ferrybus.cli.main import main
    main()
"""
CARELESS_STEP = """
    import atexit
    from ferrybus.processing_steps import Step

    notes = open("notes.txt", "w")
    atexit.register(notes.write, " and bye")

    class Careless(Step):
        def process(self, file, context):
            notes.write(file.name)
            yield file
"""


def python(code, *arguments):
    return subprocess.run([sys.executable, "-c", dedent(code), *arguments], capture_output=True, text=True)


def with_shortcuts(code):
    return python("from ferrybus.cli import shortcuts; shortcuts.take_at_start()\n" + dedent(code))


def test_dataclasses_behave_as_they_do_without_the_shortcuts():
    definitions, _, uses = DATACLASSES.partition("    print(")
    quick = python(
        "from ferrybus.cli.shortcuts.compiling import compiling_sparingly\n"
        f"with compiling_sparingly():{definitions}\nif True:\n    print({uses}"
    )
    usual = python(DATACLASSES)
    assert usual.stdout.endswith("cannot assign to field 'x'\n")
    assert (quick.stdout, quick.stderr) == (usual.stdout, "")


def test_plug_ins_meet_dataclasses_and_typing_as_they_are():
    before = vars(dataclasses).copy(), vars(typing).copy()
    with compiling_sparingly():
        pass
    assert (vars(dataclasses), vars(typing)) == before


def test_asyncssh_can_do_all_that_it_could_and_loads_x509_only_if_that_can_work():
    usual, quick = python(ASYNCSSH), with_shortcuts(ASYNCSSH)
    assert "curve25519-sha256" in usual.stdout
    assert quick.stdout == usual.stdout
    assert quick.stderr in ("False False\n", "True True\n")


def test_whatever_else_is_wanted_of_pydantics_loader_is_there():
    quick = with_shortcuts(
        "from pydantic.plugin._loader import PYDANTIC_ENTRY_POINT_GROUP as group; print(group)"
    )
    assert quick.stdout == "pydantic\n"


def test_a_quick_exit_waits_for_threads_runs_handlers_flushes_and_closes_the_log(project):
    project.configure(source="if_none: error")
    ended = python(WATCHER, "run", "t")
    assert ended.returncode == 1
    assert ended.stdout.endswith("thread\nhandler")
    assert [name for name in project.names(".ferrybus") if name.startswith("log")] == ["log.sqlite"]


def test_a_file_that_a_plug_in_leaves_open_is_still_written(project):
    project.configure(extra="steps: [{type: 'mine:Careless'}]")
    project.write("plugins/mine.py", dedent(CARELESS_STEP))
    project.write("in/a.txt")
    assert project.start("run", "t").wait() == 0
    assert (project / "notes.txt").read_text() == "a.txt and bye"
