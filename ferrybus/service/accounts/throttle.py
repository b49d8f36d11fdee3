"""How often a password may be guessed. Each node counts for itself, in memory, so that strangers cause no writes."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from ipaddress import ip_network

from ferrybus.foundation import clock
from ferrybus.foundation.addresses import as_ip

_MOST_KEYS = 20_000
_MOST_WAITING = 8  # for the one thread that hashes, and likewise for a provider


class TooManyAttempts(Exception):
    def __init__(self, seconds: int) -> None:
        super().__init__(f"Too many attempts. Try again in {seconds} s.")
        self.headers = {"Retry-After": str(seconds)}


class Allowance:
    """`burst` tries at once for each key, and then one every so many seconds."""

    def __init__(self, burst: int, every: float) -> None:
        self._burst, self._every = burst, every
        self._whole_at: dict[str, float] = {}

    def wait(self, key: str) -> float:
        now = clock.now().timestamp()
        if self._whole_at.get(key, 0) > now + self._burst * self._every + clock.TOLERANCE.total_seconds():
            self._whole_at[key] = now + self._burst * self._every  # the clock has been set back
        return max(0, self._whole_at.get(key, 0) - (self._burst - 1) * self._every - now)

    def take(self, key: str) -> None:
        self._whole_at[key] = max(self._whole_at.pop(key, 0), clock.now().timestamp()) + self._every
        if len(self._whole_at) > _MOST_KEYS:
            del self._whole_at[next(iter(self._whole_at))]

    def give_back(self, key: str) -> None:
        if key in self._whole_at:
            self._whole_at[key] -= self._every


Charges = Mapping[Allowance, str]


class Throttle:
    def __init__(self) -> None:
        # An account recovers faster than one address can spend it, so one stranger cannot lock anyone out.
        self._pair, self._account, self._address = Allowance(5, 60), Allowance(30, 20), Allowance(20, 15)
        self._browser = Allowance(5, 60)
        self._records = Allowance(20, 60)
        self._sign_on = Allowance(20, 15)
        self._unrecorded, self._waiting = 0, Counter[str]()

    def of_stranger(self, account: str, address: str) -> Charges:
        return {
            self._pair: f"{account} {_network(address)}",
            self._account: account,
            self._address: _network(address),
        }

    def of_sign_on(self, address: str) -> Charges:
        return {self._sign_on: _network(address)}

    def of_known_browser(self, browser: str) -> Charges:
        """One that has logged in before is counted apart, so that many strangers cannot lock it out either."""
        return {self._browser: browser}

    @contextmanager
    def attempt(self, charges: Charges, kind: str = "password") -> Iterator[None]:
        """It is charged beforehand, so that guesses at the same time count too, and refunded unless it raises."""
        wait = max(allowance.wait(key) for allowance, key in charges.items())
        if wait or (self._waiting[kind] >= _MOST_WAITING and self._browser not in charges):
            raise TooManyAttempts(math.ceil(wait) or 2)
        for allowance, key in charges.items():
            allowance.take(key)
        self._waiting[kind] += 1
        try:
            yield
        finally:
            self._waiting[kind] -= 1
        for allowance, key in charges.items():
            allowance.give_back(key)

    def charge(self, address: str) -> None:
        """For a failure that was no attempt at a password."""
        self._address.take(_network(address))

    def is_spent(self, address: str) -> bool:
        return self._address.wait(_network(address)) > 0

    def failures_to_record(self) -> int:
        """Counts a failure. Gives 0 while the log has had its share, and then all that it has missed."""
        self._unrecorded += 1
        if self._records.wait(""):
            return 0
        self._records.take("")
        failures, self._unrecorded = self._unrecorded, 0
        return failures


def _network(address: str) -> str:
    """With IPv6, one machine has a whole network to choose from."""
    ip = as_ip(address)
    return (
        str(ip_network((int(ip), 64), strict=False)) if ip and ip.version == 6 and int(ip) >> 64 else address
    )
