"""Password hashes: Argon2id with the library's defaults, made one at a time off the event loop."""

import asyncio
import unicodedata
from concurrent.futures import ThreadPoolExecutor

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from ferrybus.foundation.errors import UsageError

SHORTEST, LONGEST = 12, 1024

HASHER = PasswordHasher()
_ONE_AT_A_TIME = ThreadPoolExecutor(1, "passwords")  # each takes 64 MiB


def _as_bytes(password: str) -> bytes:
    """Keyboards differ in whether an accent is a character of its own."""
    return unicodedata.normalize("NFKC", password).encode(errors="surrogatepass")


async def hash_password(password: str) -> str:
    if not SHORTEST <= len(password) <= LONGEST:
        raise UsageError(f"a password has {SHORTEST} to {LONGEST} characters. Several words make a good one.")
    if any(char < " " for char in password):
        raise UsageError("the password holds a line break or control character. Give one line of UTF-8 text.")
    return await asyncio.get_running_loop().run_in_executor(_ONE_AT_A_TIME, HASHER.hash, _as_bytes(password))


async def is_password(password: str, hashed: str | None) -> bool:
    """It takes as long without a hash, so that the time does not tell who has an account."""

    def verify() -> bool:
        if hashed is None:
            HASHER.hash(_as_bytes(password))
            return False
        try:
            return HASHER.verify(hashed, _as_bytes(password))
        except VerificationError:
            return False

    return await asyncio.get_running_loop().run_in_executor(_ONE_AT_A_TIME, verify)
