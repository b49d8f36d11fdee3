"""A console on a project: in this process, or a real `ferrybus serve` with a browser.

async with open_console(project) as site:             # the project needs its ferrybus.yaml
    operator = await site.client("operator")          # an httpx.AsyncClient; the user's name is the role
    site.console, site.log, site.reload()

served = ServedConsole(project)                       # .url, .token(...), .process
with served.page("admin", width=390) as page:         # logged in; Playwright's sync API, so not in async tests
    page.goto("/transfers")

For a service that you started yourself: `with browser_page(url, name, password) as page`.
"""

import asyncio
import shutil
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager

import httpx
from argon2 import PasswordHasher

from ferrybus.console.access.identifying import derived
from ferrybus.console.app import create_app
from ferrybus.console.context import Console
from ferrybus.service.accounts import sessions, tokens, users
from ferrybus.service.storage.opening import follow, open_storage

PASSWORD = "correct horse battery"
QUICK_HASHER = PasswordHasher(time_cost=1, memory_cost=8, parallelism=1)
PASSWORD_HASH = QUICK_HASHER.hash(PASSWORD)


async def ensure_user(log, name, role, teams=None):
    return await users.find_user(log, name) or await users.add_user(
        log, name, role, PASSWORD_HASH, "tester", teams
    )


class Site:
    def __init__(self, project, config, storage, stack):
        self.project, self.config, self.storage, self.log = project, config, storage, storage.log
        self._stack = stack
        tail = follow(config.home, storage.log)
        self.console = Console(storage, lambda: self.config, "node-1", tail, self.reload)
        self.app = create_app(self.console)

    def reload(self):
        self.config = self.project.load()

    async def anonymous(self, *, address="127.0.0.1", url="http://127.0.0.1:8642"):
        transport = httpx.ASGITransport(self.app, client=(address, 50000))
        return await self._stack.enter_async_context(httpx.AsyncClient(transport=transport, base_url=url))

    async def client(self, role="admin", *, name=None, teams=None):
        """With a session's cookie and CSRF token. Without a role, it is not logged in."""
        client = await self.anonymous()
        if role:
            user = await ensure_user(self.log, name or role, role, teams)
            secret = await sessions.start_session(self.log, user, "127.0.0.1")
            client.cookies.set(f"ferrybus_session_{self.log.log_id}", secret, "127.0.0.1")
            client.headers["X-CSRF-Token"] = derived(secret, "csrf")
        return client

    async def with_token(self, *scopes, name="robot", **options):
        client = await self.anonymous()
        _, secret = await tokens.create_token(self.log, name, "tester", scopes=scopes, **options)
        client.headers["Authorization"] = f"Bearer {secret}"
        return client


@asynccontextmanager
async def open_console(project, *, background=False):
    """With `background`, the areas' own work runs too."""
    config = project.load()
    async with open_storage(config.home, create=True) as storage, AsyncExitStack() as stack:
        site = Site(project, config, storage, stack)
        following = asyncio.create_task(site.console.tail.follow())
        stack.callback(following.cancel)
        if background:
            await stack.enter_async_context(site.app.router.lifespan_context(site.app))
        yield site


def log_in(page, name, password=PASSWORD):
    page.fill("[name=name]", name)
    page.fill("[name=password]", password)
    with page.expect_navigation():
        page.click("button.primary")


@contextmanager
def browser_page(url, name=None, password=PASSWORD, *, width=1360, height=900, **options):
    """Logs in through the form, if given a name. A script's error, or one against the content policy, fails."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        # Without a graphics card it would emulate one, at great cost.
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        try:
            size = {"width": width, "height": height}
            page = browser.new_context(base_url=url, viewport=size, **options).new_page()
            faults = []
            page.on("pageerror", lambda error: faults.append(str(error)))
            page.on(
                "console", lambda line: "Content Security Policy" in line.text and faults.append(line.text)
            )
            if name:
                page.goto("/login?next=/account")
                log_in(page, name, password)
                page.wait_for_url(f"{url}/account")
            yield page
            assert not faults
        finally:
            browser.close()


class ServedConsole:
    def __init__(self, project, *arguments):
        self.project = project
        self.process = project.start("serve", "--listen", "127.0.0.1:0", *arguments)
        assert self.process.stdout.readline().startswith("serving"), self.process.stderr.read()
        self.url = self.process.stdout.readline().removeprefix("console at ").strip()

    def token(self, *options):
        return self.project.ferrybus("token", "create", "robot", *options).out.strip()

    def page(self, role="admin", **options):
        async def add():
            async with open_storage(self.project.load().home, create=True) as storage:
                await ensure_user(storage.log, role, role)

        asyncio.run(add())
        return browser_page(self.url, role, **options)

    def stop(self):
        self.process.terminate()
        return self.process.communicate()[1]
