"""Letting obstore's threads leave Python before the interpreter ends.

Such a thread hands a result to the event loop, and needs the interpreter once more to return. If the program
has ended by then, the process is aborted, and a run that went well exits with 134.
"""

import atexit
import sys
import threading
import time
from functools import cache

_PAUSE = 0.005
_MOST_PAUSES = 200


@cache
def outwait_threads_at_exit() -> None:
    atexit.register(_outwait_threads)


def _outwait_threads() -> None:
    for _ in range(_MOST_PAUSES):
        time.sleep(_PAUSE)
        if sys._current_frames().keys() <= {thread.ident for thread in threading.enumerate()}:
            return
