"""Many callers sharing one expensive act, such as a commit or a folder sync."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")
Key = TypeVar("Key")
Result = TypeVar("Result")

_HEAD_START = 0.005  # seconds for which an act keeps the next one waiting, where they may overlap


class Grouper(Generic[Item, Result]):
    """Runs `act` on all items submitted while the previous act was under way, in their order.

    A caller is only ever answered by an act that began after its call. A `droppable` act is not begun once all its
    callers are cancelled: it might connect again to a server that they have left.
    """

    def __init__(
        self, act: Callable[[list[Item]], Awaitable[Result]], *, at_once: int = 1, droppable: bool = False
    ) -> None:
        self._act = act
        self._droppable = droppable
        self._at_once = at_once
        self._items: list[Item] = []
        self._answers: list[asyncio.Future[Result]] = []
        self._worker: asyncio.Task[None] | None = None
        self._overlapping: set[asyncio.Task[None]] = set()

    def submit(self, item: Item) -> asyncio.Future[Result]:
        answer: asyncio.Future[Result] = asyncio.Future()
        self._items.append(item)
        self._answers.append(answer)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return answer

    async def _work(self) -> None:
        while self._answers:
            if self._at_once == 1:
                await self._serve()
                continue
            self._overlapping.add(act := asyncio.create_task(self._serve()))
            act.add_done_callback(self._overlapping.remove)
            if len(self._overlapping) < self._at_once:
                await asyncio.wait([act], timeout=_HEAD_START)
            else:
                await asyncio.wait(self._overlapping, return_when=asyncio.FIRST_COMPLETED)

    async def _serve(self) -> None:
        items, answers, self._items, self._answers = self._items, self._answers, [], []
        if self._droppable and all(answer.cancelled() for answer in answers):
            return
        try:
            result = await self._act(items)
        except Exception as error:
            for answer in answers:
                if not answer.done():
                    answer.set_exception(error)
        else:
            for answer in answers:
                if not answer.done():
                    answer.set_result(result)


def _has_failed(task: asyncio.Task[Any]) -> bool:
    return task.done() and (task.cancelled() or task.exception() is not None)


def in_background(work: Coroutine[Any, Any, Result]) -> asyncio.Task[Result]:
    """For work whose outcome may turn out not to be wanted. A fault is then dropped, and not logged."""
    task = asyncio.create_task(work)
    task.add_done_callback(_has_failed)
    return task


def once(
    tasks: dict[Key, asyncio.Task[Result]],
    key: Key,
    work: Callable[[], Coroutine[Any, Any, Result]],
) -> asyncio.Task[Result]:
    """All who wait share one try and its outcome. After a failure, the next to ask tries again."""
    if (task := tasks.get(key)) is None or _has_failed(task):
        task = tasks[key] = in_background(work())
    return task


async def side_by_side(acts: Iterable[Awaitable[object]]) -> None:
    """Raises the first fault, but only when all have ended, so that none goes on behind the caller's back."""
    for outcome in await asyncio.gather(*acts, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
