"""Play random stories around the real engine, and check that every file is delivered once, or visibly is not.

Each story has a seed of its own, counted up from --seed. Needs root, to mount volumes.
"""

import argparse
import gc
import os
import sys
from pathlib import Path

from tests.simulation import database
from tests.simulation.clock import simulated_time
from tests.simulation.product import shortcuts
from tests.soak.troubles import keep_mounts_private

CANNOT_MOUNT = 3


def main():
    options = _parse()
    if os.environ.get("PYTHONHASHSEED") != "0":  # the order of sets must replay too
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0", "TZ": "UTC"})
    try:
        keep_mounts_private()
    except OSError as error:
        print(f"cannot mount volumes: {error.strerror}. Run this as root.", file=sys.stderr)
        return CANNOT_MOUNT
    if options.postgresql or any("postgresql" in path.read_text() for path in options.replay or ()):
        database.start()
    gc.set_threshold(
        50_000
    )  # each command leaves much garbage, and looking for it often takes a tenth of the time
    with simulated_time(), shortcuts():
        return _replay(options.replay) if options.replay else _search(options)


def _parse():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--events", type=int, default=100_000, help="how many to play; 1 plays one story")
    parser.add_argument("--seed", type=int, default=1, help="that of the first story")
    parser.add_argument("--postgresql", action="store_true", help="keep the log there, and not in SQLite")
    parser.add_argument("--approvals", action="store_true", help="give every story a step 'approve'")
    parser.add_argument("--replies", action="store_true", help="have the bank answer in every story that can")
    parser.add_argument("--keep-going", action="store_true", help="go on after a story has failed")
    parser.add_argument("--no-shrink", action="store_true", help="name a failure, and leave its events out")
    parser.add_argument(
        "--replay", type=Path, nargs="+", metavar="FILE", help="play printed stories, and show each command"
    )
    return parser.parse_args()


def _search(options):
    from tests.simulation.story import LENGTH, Story

    def report():
        played = f"{stories * LENGTH} events in {stories} stories"
        print(f"{played}, {failures} failed, {_cpu_time():.0f} s of CPU", flush=True)

    stories = failures = 0
    while stories * LENGTH < options.events and (options.keep_going or not failures):
        seed, stories = options.seed + stories, stories + 1
        choices = {"log": "postgresql"} if options.postgresql else {}
        choices |= {"approval": ("all", "some")[seed % 2]} if options.approvals else {}
        choices |= {"replies": True} if options.replies else {}
        story = Story.draw(seed, **choices)
        if failure := story.play():
            failures += 1
            print(f"seed {seed}, event {failure.played}: {failure}", flush=True)
            if options.no_shrink:
                print(f"  {story.configuration}")
            else:
                _show_shrunk(story, failure)
        if stories % 100 == 0 and stories * LENGTH < options.events:
            report()
    report()
    return 1 if failures else 0


def _show_shrunk(story, failure):
    from tests.simulation.shrinking import shrink

    story = shrink(story, failure)
    print(f"{story}\n# {story.play()}\n", flush=True)


def _replay(paths):
    from tests.simulation.story import Story

    def narrate(text):
        print(text.rstrip(), file=sys.__stdout__, flush=True)  # a command may have `sys.stdout` just now

    failures = {path: Story.parse(path.read_text()).play(narrate) for path in paths}
    for path, failure in failures.items():
        print(f"{path}: {failure or 'passed'}")
    return 1 if any(failures.values()) else 0


def _cpu_time():
    return sum(os.times()[:4])


if __name__ == "__main__":
    sys.exit(main())
