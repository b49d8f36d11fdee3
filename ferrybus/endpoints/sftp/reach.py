"""More bytes under way for a fast download. A session's budget alone allows 200 MB/s at 40 ms."""

import threading
import time

from ferrybus.endpoints.sftp.session import SftpSession

_MOST = 24 * 2**20
_PROMPT = 2  # round trips; an answer that takes longer has queued, at the link or for its reader
_ONE_AT_A_TIME = threading.Lock()  # in the process, so that memory does not grow with its connections


class Reach:
    """One download's addition to the budget. It grows while answers come promptly, and else shrinks."""

    def __init__(self, session: SftpSession) -> None:
        self._session = session
        self._is_ours = False

    def note(self, size: int, asked_at: float) -> None:
        session = self._session
        is_prompt = time.monotonic() - asked_at < _PROMPT * session.round_trip
        self._is_ours = self._is_ours or (is_prompt and _ONE_AT_A_TIME.acquire(blocking=False))
        if self._is_ours:
            session.extra_budget = min(session.extra_budget + (size if is_prompt else -size), _MOST)
            if session.extra_budget <= 0:
                self.give_up()

    def give_up(self) -> None:
        if self._is_ours:
            self._is_ours, self._session.extra_budget = False, 0
            _ONE_AT_A_TIME.release()
