"""What a `monitor` task does. It takes turns with the service's own monitors, under the same leases."""

from collections.abc import Sequence

from ferrybus.config.model import Config
from ferrybus.foundation.text import count
from ferrybus.monitor import outbox
from ferrybus.routines.tasks.base import TaskResult
from ferrybus.service.replies import match_replies
from ferrybus.service.serve.deadlines import check_deadlines
from ferrybus.service.serve.monitors import Monitoring
from ferrybus.transfer.context import Storage


async def run_monitors(config: Config, storage: Storage, names: Sequence[str]) -> TaskResult:
    missed = len(await check_deadlines(config, storage))  # first, so that the monitors report them
    await match_replies(storage.log)
    done = await Monitoring(config, storage).once(list(dict.fromkeys(names or config.monitors)))
    outcomes = done.outcomes.values()
    events, mails = sum(each.events for each in outcomes), sum(each.mails for each in outcomes)
    data = {"missed_deadlines": missed, "events": events, "mails": mails}
    troubles = [f"{name}: {each.trouble}" for name, each in done.outcomes.items() if each.trouble]
    troubles += filter(None, [done.trouble, *map(str, config.mail_warnings)])
    if troubles:
        return TaskResult("failed", "; ".join(troubles), data)
    outages = await outbox.outages(storage.log)
    for outage in filter(None, [outages.get(mail.channel) for mail in await outbox.waiting(storage.log)]):
        return TaskResult("failed", f"mail waits: {outage.error}", data, reported=True)
    if not (missed or mails):
        return TaskResult("empty", "nothing to report", data)
    message = f"{count(missed, 'deadline')} missed; {count(events, 'event')} in {count(mails, 'mail')}"
    return TaskResult("succeeded", message, data)
