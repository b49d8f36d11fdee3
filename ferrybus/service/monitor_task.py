"""What a `monitor` task does."""

from collections.abc import Sequence

from ferrybus.routines.tasks.base import TaskResult
from ferrybus.service.config import Config
from ferrybus.service.monitoring import Monitoring
from ferrybus.transfer.context import Storage


async def run_monitors(config: Config, storage: Storage, names: Sequence[str]) -> TaskResult:
    done = await Monitoring(config, storage).once(names or list(config.monitors))
    troubles = [f"{name}: {each.trouble}" for name, each in done.outcomes.items() if each.trouble]
    if troubles := troubles + ([done.trouble] if done.trouble else []):
        return TaskResult("failed", "; ".join(troubles))
    return TaskResult("succeeded" if any(each.mails for each in done.outcomes.values()) else "empty")
