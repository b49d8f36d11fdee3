"""Cutting a failing story down to the few events and settings that matter."""

from dataclasses import replace

from tests.simulation.configuration import Configuration
from tests.simulation.events import KINDS, Event


def shrink(story, failure):
    """Returns a story that fails in the same way, and of which no single part can be left out or made plainer."""
    to_the_end, verdicts = failure.played > len(story.events), {}

    def fails(candidate):
        if str(candidate) not in verdicts:
            found = candidate.play(to_the_end=to_the_end)
            verdicts[str(candidate)] = found and found.kind == failure.kind
        return verdicts[str(candidate)]

    story = story._replace(events=story.events[: failure.played])
    size = len(story.events) // 2
    while size > 1:
        story, size = _without_stretches(story, size, fails), size // 2
    while True:
        before, story = story, _without_stretches(story, 1, fails)
        for name in story.configuration.choices():
            plainer = replace(story.configuration, **{name: getattr(Configuration(), name)}).consistent()
            if plainer != story.configuration and fails(candidate := story._replace(configuration=plainer)):
                story = candidate
        for index in range(len(story.events)):
            story = _with_plainer_event(story, index, fails)
        if story == before:
            return story


def _without_stretches(story, size, fails):
    for end in range(len(story.events), 0, -size):
        candidate = story._replace(events=story.events[: max(end - size, 0)] + story.events[end:])
        if fails(candidate):
            story = candidate
    return story


def _with_plainer_event(story, index, fails):
    for plainer in _plainer(story.events[index]):
        candidate = story._replace(events=[*story.events[:index], plainer, *story.events[index + 1 :]])
        if fails(candidate):
            return _with_plainer_event(candidate, index, fails)
    return story


def _plainer(event):
    if "at" in event.arguments:
        yield Event.of("run")
    if interruption := event.arguments.get("by"):
        yield interruption
        yield from (Event(event.kind, event.arguments | {"by": each}) for each in _plainer(interruption))
    for name, (plainest, *_) in KINDS[event.kind].arguments.items():
        if event.arguments[name] != plainest:
            yield Event(event.kind, event.arguments | {name: plainest})
