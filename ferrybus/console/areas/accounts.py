"""Accounts."""

from fastapi import APIRouter

pages, api = APIRouter(), APIRouter()
