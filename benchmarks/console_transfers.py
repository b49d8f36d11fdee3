"""The overview, connections and transfers pages: python benchmarks/console_transfers.py [EVENTS] [TRANSFERS]

The log holds copies of one real delivery's events, each under a new name, hash and transfer.
"""

import asyncio
import hashlib
import json
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

sys.path.insert(0, str(Path(__file__).parents[1]))

from ferrybus.bus.events import Event, new_event_id
from ferrybus.config.checks.cross_checks import load_config
from ferrybus.service.housekeeping.statistics import bring_up_to_date
from ferrybus.transfer.group_run import run_parts
from tests.support.console import open_console


def configure(folder, transfers):
    shops = [f"shop{number}" for number in range(200)]
    text = "connections:\n" + "".join(f"  {each}: {{type: file, path: {each}}}\n" for each in shops)
    text += f"groups: {{shops: [{', '.join(shops)}]}}\ntransfers:\n"
    for number in range(transfers):
        there = "shops" if number == 1 else shops[number % len(shops)]
        text += (
            f"  t{number}x:\n    source: {{type: file, path: in/{number}, after: delete, quiet_for: 0}}\n"
            f"    destination: {{connection: {there}, path: '{number}'}}\n"
            f"    schedule: {{cron: '{number % 60} 3 * * *'}}\n"
        )
    (folder / "ferrybus.yaml").write_text(text)
    (folder / "in/0").mkdir(parents=True)
    (folder / "in/0/invoice-NUMBER.xml").write_text("x")
    return load_config(folder / "ferrybus.yaml")


def digest(text):
    return hashlib.sha256(str(text).encode()).hexdigest()


async def fill(site, events, transfers):
    await run_parts(site.config.parts("t0x"), site.storage)
    story = [each for each in await site.log.read() if "pickup" in each.headers]
    pattern, pickup = json.dumps([each.as_json() for each in story]), story[0].headers["pickup"]
    page = []
    for number in range(events // len(story)):
        text = pattern.replace("NUMBER", str(number)).replace(pickup, digest(-number - 1)[:16])
        text = text.replace(digest("x"), digest(number)).replace("t0x", f"t{number % transfers}x")
        for fields, model in zip(
            json.loads(text.replace("shop0", f"shop{number % 200}")), story, strict=True
        ):
            page.append(replace(Event.from_json(fields), id=new_event_id(), effect=model.effect))
        if len(page) > 10_000:
            await site.log.append(page)
            page = []
    await site.log.append(page)


async def main(events=1_000_000, transfers=1000):
    with tempfile.TemporaryDirectory() as folder:
        config = configure(Path(folder), transfers)
        project = SimpleNamespace(load=lambda: config)
        async with open_console(project) as site:
            await fill(site, events, transfers)
        async with open_console(project, background=True) as site:
            client, started = await site.client(), time.monotonic()
            while (found := (await client.get("/api/transfers/files")).json())["view"]["building"]:
                await asyncio.sleep(1)
            print(f"building the view: {time.monotonic() - started:.0f} s")
            await bring_up_to_date(site.log)
            used = time.process_time()
            await asyncio.sleep(10)
            print(f"idle: {(time.process_time() - used) * 10:.2f}% of a core")
            searches = [
                "",
                "name=invoice",
                "name=-17.xml",
                "name=absent",
                "name=*-1?.xml",
                f"name={digest(5)}",
            ]
            searches += ["partner=shop7", "state=failed", "name=invoice&state=failed", "name=x&partner=none"]
            paths = ["/", "/connections", "/transfers", f"/transfers/files/{found['files'][0]['id']}"]
            for path in paths + [f"/transfers/files?{each}" for each in searches]:
                times = []
                for _ in range(5):
                    started = time.monotonic()
                    (await client.get(path)).raise_for_status()
                    times.append(1000 * (time.monotonic() - started))
                print(f"{path[:50]:50} first {times[0]:4.0f} ms, median {statistics.median(times):4.0f} ms")


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
