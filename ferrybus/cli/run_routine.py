"""What `ferrybus run` shows of a routine."""

from dataclasses import asdict
from graphlib import TopologicalSorter

from ferrybus.cli import output
from ferrybus.foundation.text import count
from ferrybus.routines.definition import Routine
from ferrybus.service.operations.results import RoutineResult


def show_routine_result(result: RoutineResult, *, as_json: bool) -> None:
    is_stopped = result.state == "unfinished"
    if as_json:
        output.say_json({key: each for key, each in asdict(result).items() if key != "message"})
    elif not is_stopped:
        output.say(result.message)
    if is_stopped:
        output.complain(
            f"{result.message}. The next `run`, or the service, goes on from here; "
            f"`ferrybus cancel {result.routine}` ends it."
        )


def show_plan(routine: Routine, *, as_json: bool) -> None:
    graph = {name: node.settings.after for name, node in routine.nodes.items()}
    for name in TopologicalSorter(graph).static_order():
        node = routine.nodes[name]
        members = [each for each in node.instances if each]
        if as_json:
            output.say_json({"task": name, "type": node.type, "after": graph[name], "members": members})
            continue
        conditions = [f"{before} {' or '.join(states)}" for before, states in graph[name].items()]
        when = f"after {(', and ' if node.settings.join == 'all' else ', or ').join(conditions)}"
        each = f", for {count(len(members), 'member')}" if members else ""
        output.say(f"{name} ({node.type}{each}): {when if conditions else 'at the start'}")
    if not as_json:
        output.say(f"{routine.name}: {count(len(graph), 'task')}; nothing was run")
