"""A `reply` that no reply could ever answer."""

from collections.abc import Collection, Iterator, Mapping

from ferrybus.config.checks.values import KnownValues, Misfits, values_after
from ferrybus.config.model import RouteConfig, TransferConfig
from ferrybus.foundation.errors import Problem, suggest
from ferrybus.foundation.validation import locate
from ferrybus.transfer.replies.settings import ReplySettings


def check_replies(transfers: Mapping[str, TransferConfig], written: Collection[str]) -> Iterator[Problem]:
    """`written` are the names in the files, with those that have mistakes of their own."""
    for transfer in transfers.values():
        for route, reply in transfer.replies if transfer.cut_askers is None else ():
            for position, message in _misfits(transfer, route, reply, transfers, written):
                yield Problem(position, message)


def _misfits(
    transfer: TransferConfig,
    route: RouteConfig,
    reply: ReplySettings,
    transfers: Mapping[str, TransferConfig],
    written: Collection[str],
) -> Misfits:
    section = route.section["reply"]
    at_from = section.where("from")
    sent = values_after(next(iter(transfer.sources.values()))[1], transfer.steps)
    sent.names.update(name for each in route.steps for name in each.step.value_names)
    yield from sent.require(reply.key, section.where("key"), "key")
    if reply.fetcher == transfer.name:
        yield at_from, "from: a file cannot be its own reply. Name the transfer that fetches the replies."
    elif reply.fetcher not in written:
        yield at_from, f"from: there is no transfer '{reply.fetcher}'. {suggest(reply.fetcher, written)}"
    elif fetcher := transfers.get(reply.fetcher):
        batch = next(iter(fetcher.sources.values()))[1].batch
        steps = fetcher.steps[: batch.steps_before([each.type for each in fetcher.steps]) if batch else None]
        names = {name for each in steps for name in each.step.value_names}
        fetched = KnownValues(
            names, step=f"step of '{fetcher.name}'" + " before its routes" * ("" not in fetcher.routes)
        )
        for key in ("key", "order_by"):
            if name := getattr(reply, key):
                yield from fetched.require(name, section.where(key), key)
        for key, condition in reply.conditions.items():
            for name in condition.value or ():
                yield from fetched.require(name, *locate(section, (key, "value")))
        if unheard := [each for each in route.destinations if each and each not in fetcher.sources]:
            yield (
                at_from,
                f"from: each member of a group answers for itself, and '{fetcher.name}' does not collect from "
                f"{', '.join(unheard)}. Give its source the same group.",
            )
