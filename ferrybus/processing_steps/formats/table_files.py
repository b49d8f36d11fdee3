"""The way in for any step that reads a table from CSV or a workbook."""

from collections.abc import Iterator
from contextlib import contextmanager

from ferrybus.processing_steps.base import File, StepContext
from ferrybus.processing_steps.formats.csv_reading import read_csv
from ferrybus.processing_steps.formats.settings import TableReading
from ferrybus.processing_steps.formats.tables import Table
from ferrybus.processing_steps.formats.text import head_of, open_text


@contextmanager
def read_table(file: File, settings: TableReading, context: StepContext) -> Iterator[Table]:
    """A workbook if the file begins like one, or else CSV. Do not call it inside `context.memory`."""
    if head_of(file).startswith(b"PK\3\4"):
        from ferrybus.processing_steps.formats.xlsx.reading import read_xlsx

        with read_xlsx(file, settings, context) as table:
            yield table
    else:
        yield read_csv(open_text(file, settings.encoding), settings)
