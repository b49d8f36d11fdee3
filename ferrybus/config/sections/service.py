"""The section `service`."""

from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, Field

from ferrybus.foundation.settings import Duration, OneOrMany, Settings, Size
from ferrybus.routines.definition import Capabilities

Role = Literal["scheduler", "continuous", "addins", "monitors", "inputs", "console", "mailboxes"]
ROLES: tuple[Role, ...] = get_args(Role)


def _room_for_a_worker(size: int) -> int:
    if size < 128 * 10**6:
        raise ValueError("a worker needs more than this to start. Write 128MB or more.")
    return size


class ServiceSettings(Settings):
    tasks_at_once: int = Field(default=200, ge=1, le=5000)
    """How many tasks may be at work, each in a process of its own. Continuous transfers do not count."""
    memory_limit: Annotated[Size, AfterValidator(_room_for_a_worker)] = 2 * 2**30
    """A task or a continuous transfer is killed when it holds more than this, with the processes that it started."""
    drain_time: Duration = 60
    """How long tasks at work may go on after SIGTERM. Then they are stopped, and taken up at the next start."""
    roles: OneOrMany[Role] = list(ROLES)  # noqa: RUF012
    """What `serve` runs. Default: all. `serve --without ROLE` switches one off on a single node."""
    capabilities: Capabilities = []  # noqa: RUF012
    """What every machine with this configuration has, for `needs`. `serve --capability` adds to it on one node."""
    leaders: OneOrMany[str] = []  # noqa: RUF012
    """Names of nodes, in the order in which they take over when the leader has gone. Any others come after them."""
