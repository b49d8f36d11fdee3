"""Opening a log in PostgreSQL, and the content store that belongs with it."""

from contextlib import AsyncExitStack
from functools import partial

from ferrybus.bus.content import ContentStore, LocalContentStore
from ferrybus.bus.postgres.address import Address
from ferrybus.bus.sqlite import retiring
from ferrybus.bus.store import LogStore
from ferrybus.config.home import Home
from ferrybus.foundation import disk
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.threads import in_thread
from ferrybus.service.storage import belonging
from ferrybus.service.storage.environments import require_own_environment
from ferrybus.service.storage.shared_content import SharedContentStore
from ferrybus.transfer.context import Storage


async def open_shared(
    home: Home, url: Secret, stack: AsyncExitStack, *, create: bool, may_make: bool
) -> Storage | None:
    """None if the database has no log, and none is to be made."""
    address = str(Address.parse(url.reveal()))  # first, as it says what to do if psycopg is missing
    from ferrybus.bus.postgres.store import NoLog, PostgresStore

    await in_thread(partial(belonging.require_no_embedded_history, home.state))
    is_new_here = retiring.successor(home.state) is None
    try:
        log = await PostgresStore.open(
            url.reveal, create=may_make and is_new_here, failover_after=home.failover_after, upgrade=create
        )
    except NoLog:
        belonging.require_same_log(home.state, None, address)
        return None
    stack.push_async_callback(log.close)
    await require_own_environment(log, home, claim=False)  # first, as the next refusal offers a way round
    belonging.require_same_log(home.state, log.log_id, address)
    if create and home.environment:
        await require_own_environment(log, home, claim=True)
    content = await _content(home, log, stack, create=create)
    if create and is_new_here:
        disk.make_folders(home.state, 0o700)
        successor = retiring.Successor(log.log_id, address)
        await in_thread(partial(retiring.retire, home.state, successor))
    return Storage(log, content, home.state)


async def _content(home: Home, log: LogStore, stack: AsyncExitStack, *, create: bool) -> ContentStore:
    if home.content is None:
        if create:
            disk.make_folders(home.state, 0o700)
            await belonging.require_own_content(log, belonging.LocalLabels(home.state))
        return LocalContentStore(home.state)
    store = SharedContentStore(home.content)
    stack.push_async_callback(store.aclose)
    known = await log.mark(belonging.CONTENT_MARK)
    check = partial(belonging.require_own_content, log, store)
    # A server is asked only when it is needed: commands such as `pause` must work while it is down.
    if create and (home.content.type == "file" or not known or known["place"] != store.shown):
        await check()
    elif known:
        store.admit = check
    return store
