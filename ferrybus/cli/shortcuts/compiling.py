"""Compiling less of the code that `dataclasses` and `typing` make up as classes are defined."""

import dataclasses
import sys
import typing
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, lru_cache, partial
from typing import Any


@contextmanager
def compiling_sparingly() -> Iterator[None]:
    """For importing a command. That defines a hundred dataclasses, half of them pydantic's, and few of their methods
    are ever called. Compiling them all would take a sixth of an idle run.

    Users' plug-ins are loaded later, and meet Python as it is.
    """
    with ExitStack() as undo:
        if sys.version_info < (3, 13):  # this private function is settled in those versions, and gone since
            create = vars(dataclasses)["_create_fn"]
            undo.callback(setattr, dataclasses, "_create_fn", create)
            vars(dataclasses)["_create_fn"] = lambda name, *source, **scope: _Method(
                name, partial(create, name, *source, **scope)
            )
        vars(typing)["compile"] = lru_cache(
            compile
        )  # pydantic's annotations are the same few texts, 700 times
        undo.callback(delattr, typing, "compile")
        yield


class _Method:
    """Gives way to the compiled method as soon as anything asks the class for it."""

    def __init__(self, name: str, create: Callable[[], Any]) -> None:
        self.__name__ = name
        self._create = create

    @cached_property
    def _function(self) -> Any:
        return self._create()

    def __get__(self, instance: object, owner: type) -> Any:
        for base in owner.__mro__:
            if vars(base).get(self.__name__) is self:
                self._function.__qualname__ = f"{base.__qualname__}.{self.__name__}"
                setattr(base, self.__name__, self._function)
        return self._function.__get__(instance, owner)

    def __call__(self, *arguments: object, **keywords: object) -> object:
        """`__repr__` is called from a wrapper."""
        return self._function(*arguments, **keywords)
