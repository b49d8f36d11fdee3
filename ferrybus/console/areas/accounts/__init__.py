"""Logging in, one's own account, and the users and tokens that admins look after."""

from fastapi import APIRouter

from ferrybus.console.areas.accounts import administration, login, own, sign_on

pages, api = APIRouter(), APIRouter()
for _part in (login, sign_on, own, administration):
    pages.include_router(_part.pages)
    api.include_router(_part.api)
