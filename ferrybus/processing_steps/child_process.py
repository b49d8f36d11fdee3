"""Work that may need more memory than there is. In a process of its own, only its file fails if it does."""

import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from contextlib import closing
from typing import TypeVar

from ferrybus.foundation import memory
from ferrybus.foundation.errors import describe
from ferrybus.foundation.process_tree import descendants
from ferrybus.foundation.programs import KeptProcess
from ferrybus.foundation.resident_memory import hold_more_than
from ferrybus.foundation.text import byte_size
from ferrybus.processing_steps.base import StepContext, StepError

T = TypeVar("T")

_LOOK_EVERY = 0.02
_SHARE_OF_THE_LIMIT = 0.9  # the rest is for what it takes between two looks
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import _serve; _serve()"


def run_in_child(work: Callable[[], T], context: StepContext) -> T:
    """`work` and its result must be fit for pickle."""
    with (
        tempfile.TemporaryFile(dir=context.scratch) as question,
        tempfile.TemporaryFile(dir=context.scratch) as answer,
    ):
        pickle.dump(work, question)
        del work
        question.seek(0)
        command = [sys.executable, "-c", _START, *sys.path]
        with closing(KeptProcess(command, os.environ, stdin=question, stdout=answer)) as child:
            _watch(child, context.check_stop)
        answer.seek(0)
        result: T | StepError = pickle.load(answer)
    if isinstance(result, StepError):
        raise result
    return result


def _watch(child: KeptProcess, check_stop: Callable[[], None]) -> None:
    code = None
    while code is None:
        check_stop()
        if hold_more_than(memory.limit() * _SHARE_OF_THE_LIMIT, [os.getpid(), *descendants()]):
            raise StepError(
                f"this file needs more than the {byte_size(memory.limit())} of memory that there is for it. "
                "Raise 'memory_limit' under 'service' if the machine has more, or have the file split."
            )
        code = child.outcome(_LOOK_EVERY)
    if code:
        raise StepError("its process ended without an answer, as it does when memory or disk space runs out.")


def _serve() -> None:
    with os.fdopen(os.dup(1), "wb") as answer:
        os.dup2(2, 1)  # whatever a library prints is no part of the answer
        try:
            result = pickle.load(sys.stdin.buffer)()
        except Exception as error:
            result = error if isinstance(error, StepError) else StepError(describe(error))
        pickle.dump(result, answer)
