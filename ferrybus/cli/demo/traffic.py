"""The files that the live demo's made-up company writes, and the day that it has behind it."""

import asyncio
import random
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from itertools import count
from pathlib import Path

from ferrybus.config.model import Config
from ferrybus.foundation import clock
from ferrybus.service.housekeeping.statistics import bring_up_to_date
from ferrybus.service.serve.deadlines import check_deadlines
from ferrybus.transfer.context import Storage
from ferrybus.transfer.group_run import run_parts

OPEN_SHOPS = ("airport", "centre")
_ARTICLES = ("Crème brûlée", "Smörgåsbröd", "Rye bread", "Oat biscuits", "Apple tart", "Cinnamon buns")
_FILES_BY_HOUR = (2, 3, 3, 4, 3, 2, 1, 1, 0, 1, 0, 1, 1, 2, 3, 5, 6, 5, 4, 5, 6, 4, 3)  # the oldest first
_PAUSE = 4.0  # seconds between files


class Company:
    def __init__(self, folder: Path) -> None:
        self._folder, self._numbers, self._chance = folder, count(1001), random.Random(1)

    def order(self, *, cut_off: bool = False) -> None:
        number, chance = next(self._numbers), self._chance
        lines = "".join(
            f'  <line article="A-{index}" quantity="{chance.randint(1, 90)}">{chance.choice(_ARTICLES)}</line>\n'
            for index in range(chance.randint(20, 200))
        )
        end = "" if cut_off else "</order>\n"
        self._write(f"erp/orders/order-{number}.xml", f'<order number="{number}">\n{lines}{end}')

    def payment(self) -> None:
        self._write(f"erp/payments/payment-{next(self._numbers)}.csv", self._table("invoice;amount"))

    def sales(self) -> None:
        for shop in OPEN_SHOPS:
            self._write(f"{shop}/out/sales-{next(self._numbers)}.csv", self._table("receipt;amount"))

    def prices(self) -> None:
        self._write(f"erp/prices/prices-{clock.now():%Y-%m-%d}.csv", self._table("article;price"))

    async def keep_writing(self) -> None:
        while True:
            for write in (self.order, self.payment, self.order, self.sales, self.order):
                write()
                await asyncio.sleep(_PAUSE)

    def _table(self, heading: str) -> str:
        rows = range(1, self._chance.randint(300, 3000))
        return heading + "\n" + "".join(f"{row};{self._chance.uniform(1, 900):.2f}\n" for row in rows)

    def _write(self, name: str, text: str) -> None:
        """It appears whole, so the transfers need not wait."""
        draft, path = self._folder / "draft", self._folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)


async def live_through_a_day(company: Company, config: Config, storage: Storage, stop: asyncio.Event) -> None:
    """These are real runs, with the clock set back."""

    async def run(name: str) -> None:
        await run_parts(config.parts(name), storage, stop=stop)

    with _earlier(days=1):
        company.sales()
        await run("sales")
        await check_deadlines(config, storage)  # an expectation starts with its first check
    for hours, files in zip(range(len(_FILES_BY_HOUR), 0, -1), _FILES_BY_HOUR, strict=True):
        if stop.is_set():
            return
        with _earlier(hours=hours):
            write, name = (company.order, "orders") if hours % 2 else (company.payment, "payments")
            for _ in range(files):
                write()
            await run(name)
            if hours % 8 == 7:
                company.sales()
                await run("sales")
                await run("bookings")
    with _earlier(minutes=25):
        company.prices()
        await run("prices")
    with _earlier(minutes=5):
        company.order(cut_off=True)
        await run("orders")
    company.sales()
    await check_deadlines(config, storage)
    await bring_up_to_date(storage.log)


@contextmanager
def _earlier(**by: float) -> Iterator[None]:
    true_time = clock.now
    clock.now = lambda: true_time() - timedelta(**by)
    try:
        yield
    finally:
        clock.now = true_time
