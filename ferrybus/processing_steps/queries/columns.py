"""The texts in some columns of a table, found in one pass."""

from collections.abc import Collection, Sequence
from operator import itemgetter

from ferrybus.foundation.globs import composed
from ferrybus.processing_steps.base import File, StepContext
from ferrybus.processing_steps.formats.settings import TableReading
from ferrybus.processing_steps.formats.table_files import read_table


def samples_of(
    names: Collection[str], file: File, settings: TableReading, context: StepContext, *, only_first: bool
) -> dict[str, list[str]]:
    """For each column that is there: its first text, the first that differs from that, and its last."""
    with read_table(file, settings, context) as table:
        places = {name: place for name in names if (place := _place_of(name, table.columns)) is not None}
        samples: dict[str, list[str]] = {name: [] for name in places}
        for batch in table.batches if places else ():
            for name, place in places.items():
                texts = [*samples[name], *filter(None, map(str.strip, map(itemgetter(place), batch.rows)))]
                samples[name] = [*list(dict.fromkeys(texts))[:2], *texts[-1:]]
            if only_first and all(samples.values()):
                break
    return samples


def _place_of(name: str, columns: Sequence[str]) -> int | None:
    """People do not keep to a header's letter case or spaces."""
    alike = [place for place, each in enumerate(columns) if _folded(each) == _folded(name)]
    return columns.index(name) if name in columns else alike[0] if len(alike) == 1 else None


def _folded(name: str) -> str:
    return " ".join(composed(name).casefold().split())
