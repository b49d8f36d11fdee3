"""How many files of a transfer may be in flight at a time."""

import sys
from dataclasses import replace

from ferrybus.transfer.definition import Transfer

SMALL_FILE = 64 * 1024
_COSTLY_FILES = 64  # each may hold buffers, scratch files and a thread
_FILES_IN_BRIEF_STEPS = 512
_FILES_TO_A_GROUP = 8  # each is open once for every member at work
_SMALL_FILES_TO_A_GROUP = 32
_DELIVERIES_TO_ROUTES = 256  # if every route takes every file
_RATE_OF_A_FILE = 2**20  # bytes a second, under a `bandwidth`


def files_in_flight(transfer: Transfer) -> int:
    """Of any size."""
    suits_endpoints = min(each.endpoint.files_in_flight for each in transfer.connections)
    suits_bandwidth = _suits_bandwidth(transfer, _RATE_OF_A_FILE)
    return transfer.settings.parallel or min(suits_endpoints, _suits_destinations(transfer), suits_bandwidth)


def small_file_size(transfer: Transfer) -> int:
    """Steps hold a file in memory, and what they make of it too."""
    return SMALL_FILE // 4 if transfer.all_steps else SMALL_FILE


def small_files_in_flight(transfer: Transfer) -> int:
    """Their time goes into waiting for replies and syncs, which any number of them can share."""
    usual = files_in_flight(transfer)
    suits_endpoints = min(each.endpoint.small_files_in_flight for each in transfer.connections)
    suits_endpoints = min(suits_endpoints, _suits_bandwidth(transfer, SMALL_FILE))
    if transfer.settings.parallel or transfer.member:
        return usual
    if transfer.streams:
        return suits_endpoints
    if all(step.is_brief for step in transfer.all_steps) and replace(transfer, steps=()).may_stream:
        return max(usual, min(suits_endpoints, _FILES_IN_BRIEF_STEPS // len(transfer.routes)))
    if all(step.is_brief for step in transfer.all_steps) and not (
        transfer.fans_out or any(each.has_folders for each in transfer.destinations.values())
    ):
        return max(usual, suits_endpoints)  # they get ready while they wait for their turn to be sent
    # More files would only wait for the server, and a crash would leave each of them in doubt.
    if any(each.writes_in_place for each in transfer.destinations.values()):
        return usual
    if not transfer.all_steps:  # a large group is called once for all the files that are in flight
        return max(usual, min(suits_endpoints, _SMALL_FILES_TO_A_GROUP))
    return usual


def _suits_bandwidth(transfer: Transfer, rate_of_each: int) -> int:
    """More files would each crawl until a server gives up on them, and together read far ahead of the limit."""
    rates = [each.bandwidth.rate for each in transfer.connections if each.bandwidth]
    return max(1, min(rates) // rate_of_each) if rates else sys.maxsize


def _suits_destinations(transfer: Transfer) -> int:
    if any(each.member for each in transfer.destinations.values()):
        return _FILES_TO_A_GROUP
    return min(_COSTLY_FILES, max(_FILES_TO_A_GROUP, _DELIVERIES_TO_ROUTES // len(transfer.destinations)))
