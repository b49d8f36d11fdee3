"""The metrics. Their labels hold only names from the configuration, never those of files."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from ferrybus.console.areas.system import input_standing
from ferrybus.console.context import Console
from ferrybus.console.totals import NOTHING
from ferrybus.foundation.threads import in_thread
from ferrybus.log_addins.records import standing
from ferrybus.monitor import memory, outbox
from ferrybus.monitor.trouble import trouble_of
from ferrybus.routines.attention import find_routine_concerns
from ferrybus.routines.records import OUTCOMES
from ferrybus.service.cluster.backlog import queue_depth
from ferrybus.service.cluster.node_reports import list_nodes
from ferrybus.service.cluster.placing import unplaced
from ferrybus.service.mailboxes.records import open_troubles
from ferrybus.service.pausing import closures_in_force
from ferrybus.service.serve.config_versions import refused_config
from ferrybus.service.serve.deadlines import missed_deadlines
from ferrybus.transfer.definition import split_id
from ferrybus.transfer.replies.standing import awaited

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"


@dataclass(frozen=True)
class _Collected:
    metrics: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.metrics


async def exposition(console: Console) -> bytes:
    collected = _Collected([*await _of_work(console), *await _of_the_present(console)])
    return await in_thread(partial(generate_latest, collected))


def _family(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"ferrybus_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


async def _of_work(console: Console) -> list[Metric]:
    config, found = console.config, await console.totals()
    successes = {name: found.get(name, NOTHING)["succeeded_at"] for name in config.routines}
    for key, mark in (await console.log.marks(OUTCOMES)).items():  # an idle poll leaves no event
        if (name := key.removeprefix(OUTCOMES)) in successes and mark["state"] in ("succeeded", "empty"):
            successes[name] = max(successes[name], datetime.fromisoformat(mark["time"]).timestamp())
    by_transfer = (
        ("files_delivered_total", "Deliveries.", "files"),
        ("bytes_delivered_total", "Bytes delivered.", "bytes"),
        (
            "failures_total",
            "Files that failed or fell in doubt, and runs that failed as a whole.",
            "failures",
        ),
        ("last_delivery_timestamp_seconds", "The last delivery, or 0.", "delivered_at"),
    )
    return [
        *(
            _family(
                name, meaning, "transfer", {each: found.get(each, NOTHING)[key] for each in config.transfers}
            )
            for name, meaning, key in by_transfer
        ),
        _family(
            "last_success_timestamp_seconds", "The last run without a failure, or 0.", "routine", successes
        ),
    ]


async def _of_the_present(console: Console) -> list[Metric]:
    log, config = console.log, console.config
    files = Counter(each.state for each in (await console.concerns.recent(wait=True)).found)
    runs = Counter(each.state for each in await find_routine_concerns(log, config.routines))
    attention = {
        "failed": files["failed"],
        "in_doubt": files["in_doubt"],
        "held": files["held"],
        "awaiting_approval": files["awaiting_approval"],
        **{state: files[state] for state in ("refused", "overdue", "unclear", "unmatched")},
        "missing": len(await missed_deadlines(log)),
        "routine": runs["failed"],
        "unplaced": len(await unplaced(log)),
    }
    by_id = Counter[str]()
    for part_id, files_awaited in (await awaited(log)).items():
        by_id[split_id(part_id)[0]] += files_awaited
    waiting = {name: by_id[each.id] for name, each in config.transfers.items() if each.replies}
    troubles, of_service = ({}, []) if console.visibility else await _of_the_service(console)
    closed = await closures_in_force(config, console.log)
    states = {"queued": runs["queued"], "running": runs["running"], "unfinished": runs["unfinished"]}
    return [
        _family("needs_attention", "What a person should look at now.", "kind", attention | troubles),
        _family("replies_awaited", "Deliveries whose reply is not yet due.", "transfer", waiting),
        _family("runs", "Runs that have not ended.", "state", states),
        GaugeMetricFamily("ferrybus_routines_paused", "Paused routines and transfers.", runs["paused"]),
        GaugeMetricFamily(
            "ferrybus_connections_closed", "Connections that are closed or paused.", len(closed)
        ),
        *of_service,
    ]


async def _of_the_service(console: Console) -> tuple[dict[str, int], list[Metric]]:
    """With what needs attention, by kind."""
    log, config = console.log, console.config
    addins = [await standing(log, name) for name in config.addins]
    nodes, mails = await list_nodes(log), await outbox.waiting(log)
    outages = await outbox.outages(log)
    workers = Counter(each["kind"] for node in nodes if node.is_alive for each in node.workers)
    attention = {
        "addin": sum(each.is_fault for each in addins),
        "input": sum([bool((await input_standing(console, name)).error) for name in config.inputs]),
        "mailbox": len(await open_troubles(log)),
        "monitor": sum([bool((await memory.standing(log, name)).error) for name in config.monitors]),
        "mail": sum(bool(trouble_of(each, outages)) for each in mails),
        "node": sum(not each.is_alive for each in nodes),
        "config": bool(await refused_config(log)),
    }
    return attention, [
        _family("addin_lag_events", "Events yet to be looked at.", "addin", {a.addin: a.lag for a in addins}),
        _family(
            "addin_set_aside_events", "Events set aside.", "addin", {a.addin: a.set_aside for a in addins}
        ),
        _family("workers", "Worker processes of the living nodes.", "kind", workers),
        _family("nodes", "Nodes that have not been stopped.", "state", Counter(each.state for each in nodes)),
        GaugeMetricFamily(
            "ferrybus_queue_depth",
            "Routines and transfers that wait for a node.",
            await queue_depth(log, config),
        ),
        GaugeMetricFamily("ferrybus_mail_waiting", "Mail in the outbox.", len(mails)),
        GaugeMetricFamily(
            "ferrybus_search_index_lag_events",
            "Events that this node's search index does not cover.",
            await console.event_index.unindexed(),
        ),
    ]
