"""Two teams that have each worked and failed. All that is finance's has `secret` in its name."""

import asyncio
from contextlib import asynccontextmanager

import yaml

from ferrybus.routines.definition import RunRequest
from ferrybus.routines.execution import Executor
from ferrybus.service.housekeeping.statistics import bring_up_to_date
from ferrybus.service.storage.renames import Names
from ferrybus.service.workers.task_runner import Performer
from tests.support.console import open_console

SECRET = "secret"


def feed(name, group, **more):
    return {
        "group": group,
        "retain": "1d",
        "schedule": {"cron": "0 3 1 7 *"},
        "source": {"type": "file", "path": f"in/{name}", "after": "delete", "quiet_for": 0},
        "steps": [{"type": "extract", "values": {"ref": {"regex": r"(\S+)"}}}],
        "destination": {"connection": "shared", "path": name},
    } | more


def settings():
    def running(group, *transfers):
        return {"group": group, "tasks": {each: {"type": "transfer", "transfer": each} for each in transfers}}

    return {
        "connections": {
            "shared": {"type": "file", "path": "out"},
            "secret-bank": {"type": "file", "path": "bank"},
        },
        "transfers": {
            "orders": feed("orders", "shop"),
            "secret-pay": feed("secret-pay", "treasury"),
            "secret-tax": feed("secret-tax", "treasury", destination={"connection": "secret-bank"}),
        },
        "routines": {
            "closing": running("shop", "orders"),
            "secret-night": running("treasury", "secret-pay"),
            "secret-both": running("shop", "orders", "secret-pay"),
        },
        "teams": {"sales": {"groups": "shop"}, "finance": {"groups": ["treasury"]}},
    }


def write_files(project):
    """One of each transfer's files will fail, because its name is taken."""
    for name, good in (("orders", 1), ("secret-pay", 3), ("secret-tax", 0)):
        (project / f"in/{name}").mkdir(parents=True)
        for number in range(good):
            project.write(f"in/{name}/{name}-{number}.txt", f"{name}-ref")
        if good:
            project.write(f"in/{name}/{name}-bad.txt", f"{name}-bad-ref")
            project.write(f"out/{name}/{name}-bad.txt", "in the way")


async def reconfigure(site, written):
    """As the service does."""
    site.project.write("ferrybus.yaml", yaml.safe_dump(written))
    config = site.project.load()
    await (await Names.load(site.log, config.written)).record()
    site.config = config


async def work(site, name):
    executor = Executor(site.log, Performer(site.config, site.storage).perform, site.config.origin)
    run = await executor.run(site.config.routines[name], RunRequest(name, by="tester"))
    await bring_up_to_date(site.log)
    await caught_up(site)
    return run


async def caught_up(site):
    head = await site.log.last_position()
    async with asyncio.timeout(20):
        while (await site.console.view.ask(lambda view: view.position, 0))[0] < head:
            await asyncio.sleep(0.01)
    await site.console.concerns.recent(wait=True)


@asynccontextmanager
async def open_teams(project):
    project.write("ferrybus.yaml", yaml.safe_dump(settings()))
    write_files(project)
    async with open_console(project, background=True) as site:
        await reconfigure(site, settings())
        for name in ("closing", "secret-night"):
            await work(site, name)
        site.sales = await site.client("operator", name="sam", teams=["sales"])
        site.finance = await site.client("operator", name="fay", teams=["finance"])
        site.admin = await site.client("admin")
        yield site
