"""Transfers: batches, their files, and what can be done about one."""

from fastapi import APIRouter

from ferrybus.console.areas.transfers import actions, approvals, deliveries, file, lists
from ferrybus.console.context import Console

pages, api = APIRouter(), APIRouter()
for part in (lists, deliveries, file, approvals):
    pages.include_router(part.pages)
for router in (lists.api, deliveries.api, file.api, actions.api, approvals.api):
    api.include_router(router)


async def background(console: Console) -> None:
    await console.kept_view.keep_up()
