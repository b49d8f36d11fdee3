"""When a waiting mail counts as stuck."""

from collections.abc import Mapping

from ferrybus.monitor.courier import describe_answers
from ferrybus.monitor.outbox import Mail, Outage


def trouble_of(mail: Mail, outages: Mapping[str, Outage]) -> str | None:
    """None for one that merely has not had its turn."""
    outage = outages.get(mail.channel)
    refusal = f"refused for good: {describe_answers(mail.refused)}" if mail.refused else None
    delay = (outage.error if outage else mail.error) if mail.pending else None
    return "; ".join(filter(None, [refusal, delay])) or None
