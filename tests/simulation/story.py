"""A story is a configuration and a list of events. A seed draws it, and it plays the same each time."""

import random
import signal
import traceback
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tests.simulation.clock import CLOCK
from tests.simulation.configuration import Configuration
from tests.simulation.events import KINDS, Event
from tests.simulation.oracle import Violation
from tests.simulation.world import open_world

LENGTH = 50
_CHANCE_OF_A_THEME = 0.4
_WITH_APPROVAL = ("ask_for_approval", "change_role")
_WITH_REPLIES = ("answer", "answer_again", "fetch_answers", "answer_at_once", "settle_answers")
_PATIENCE = 120  # real seconds


class Failure(NamedTuple):
    kind: str
    detail: str
    played: int  # events; calming down counts as one more

    def __str__(self):
        return f"{self.kind}: {self.detail}"


class Story(NamedTuple):
    configuration: Configuration
    events: list[Event]

    def __str__(self):
        return "\n".join(map(repr, [self.configuration, *self.events]))

    @classmethod
    def draw(cls, seed, **choices):
        chance = random.Random(seed)
        configuration = replace(Configuration.draw(chance), **choices).consistent()
        themes = dict.fromkeys(each.theme for each in KINDS.values())
        chosen = {theme for theme in themes if theme is None or chance.random() < _CHANCE_OF_A_THEME}
        kinds = [name for name, each in KINDS.items() if each.theme in chosen]
        kinds = [each for each in kinds if configuration.approval or each not in _WITH_APPROVAL]
        kinds = [each for each in kinds if configuration.replies or each not in _WITH_REPLIES]
        return cls(configuration, [_draw_event(chance, kinds) for _ in range(LENGTH)])

    @classmethod
    def parse(cls, text):
        """As it is printed. Each line is a Python expression."""
        names = {name: partial(Event.of, name) for name in KINDS} | {"Configuration": Configuration}
        lines = [line for line in map(str.strip, text.splitlines()) if line and not line.startswith("#")]
        configuration, *events = (eval(line, names) for line in lines)
        return cls(configuration, events)

    def play(self, narrate=lambda text: None, *, to_the_end=True):
        """Returns the failure, if there is one. Without `to_the_end` it stops before the world calms down."""
        played = 0
        with open_world(self.configuration, narrate) as world:
            try:
                with _watchdog():
                    world.commission()
                    for event in self.events:
                        narrate(f"--- {CLOCK.now():%m-%d %H:%M:%S} {event}")
                        played += 1
                        event.happen(world)
                    if to_the_end:
                        narrate("--- the world calms down")
                        played += 1
                        world.calm_down()
            except Violation as violation:
                return Failure(*violation.args, played)
            except (Exception, _Hung) as error:
                return Failure(f"crash with {type(error).__name__}", traceback.format_exc(-6), played)
        return None


def _draw_event(chance, kinds):
    (name,) = chance.choices(kinds, [KINDS[each].weight for each in kinds])
    arguments = {argument: chance.choice(values) for argument, values in KINDS[name].arguments.items()}
    if name == "interrupted_run":
        arguments["by"] = _draw_event(chance, [each for each in kinds if KINDS[each].interrupts])
    return Event(name, arguments)


class _Hung(BaseException):
    """Not an Exception, which the product would take for a file's failure."""


@contextmanager
def _watchdog():
    def give_up(*_):
        raise _Hung

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(_PATIENCE)
    try:
        yield
    finally:
        signal.alarm(0)
