"""The limits that keep reading within bounded memory. docs/reference/formats.md states them."""

from ferrybus.foundation.text import byte_size, printable
from ferrybus.processing_steps.base import StepError

MAX_RECORD = 4 * 2**20  # of one line, row, segment or record
MAX_COLUMNS = 16_384  # as in Excel
MAX_DEPTH = 100


def record_too_long(place: str, advice: str = "") -> StepError:
    return StepError(
        f"{place}: the record is longer than the limit of {byte_size(MAX_RECORD)}. {advice}".strip()
    )


def too_many_columns(place: str) -> StepError:
    return StepError(f"{place}: the table has more columns than the limit of {MAX_COLUMNS:,}.")


def too_deep(place: str) -> StepError:
    return StepError(f"{place}: the nesting is deeper than the limit of {MAX_DEPTH} levels.")


def shown(value: str) -> str:
    """A piece of a file, fit for a message."""
    return f"'{printable(value[:40])}{'…' * (len(value) > 40)}'"


def require_fits_in_memory(size: int, most: int) -> None:
    if size > most:
        raise StepError(
            f"the document has {byte_size(size)}, and the limit is {byte_size(most)}. "
            "Raise 'max_document' if there is memory for it."
        )
