"""Many callers sharing one expensive act, such as a commit or a folder sync."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")
Key = TypeVar("Key")
Result = TypeVar("Result")


class Grouper(Generic[Item, Result]):
    """Runs `act` on all items submitted while the previous act was under way, in their order.

    A caller is only ever answered by an act that began after its call.
    """

    def __init__(self, act: Callable[[list[Item]], Awaitable[Result]]) -> None:
        self._act = act
        self._waiting: list[tuple[Item, asyncio.Future[Result]]] = []
        self._worker: asyncio.Task[None] | None = None

    def submit(self, item: Item) -> asyncio.Future[Result]:
        answer: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, answer))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return answer

    async def _work(self) -> None:
        while self._waiting:
            group, self._waiting = self._waiting, []
            try:
                result = await self._act([item for item, _ in group])
            except Exception as error:
                for _, answer in group:
                    if not answer.done():
                        answer.set_exception(error)
            else:
                for _, answer in group:
                    if not answer.done():
                        answer.set_result(result)


def _has_failed(task: asyncio.Task[Any]) -> bool:
    return task.done() and (task.cancelled() or task.exception() is not None)


async def once(
    tasks: dict[Key, asyncio.Task[Result]],
    key: Key,
    work: Callable[[], Coroutine[Any, Any, Result]],
) -> Result:
    """All who wait share one try and its outcome. After a failure, the next to ask tries again."""
    if key not in tasks or _has_failed(tasks[key]):
        tasks[key] = asyncio.create_task(work())
    return await tasks[key]
