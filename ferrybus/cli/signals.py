import asyncio
import os
import signal
import sys
from collections.abc import Callable

from ferrybus.cli import output
from ferrybus.cli.exit_codes import FAILED

_LAST_RESORT = 15.0  # seconds; a plug-in's thread cannot be interrupted


def stop_on_signal(patience: Callable[[], float] = lambda: _LAST_RESORT) -> asyncio.Event:
    """The first Ctrl-C or SIGTERM asks for a clean stop. Leaving at once is safe too, only less tidy."""
    loop, stop = asyncio.get_running_loop(), asyncio.Event()

    def leave() -> None:
        output.complain("ferrybus: stopped at once; the work is taken up next time")
        if sys.stderr.isatty():
            os.write(2, b"\x1b[?25h")  # the progress bars hide the cursor
        os._exit(FAILED)

    def on_signal() -> None:
        if stop.is_set():
            leave()
        stop.set()
        loop.call_later(patience(), leave)
        output.complain("stopping; a second Ctrl-C or signal stops at once")

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, on_signal)
    return stop
