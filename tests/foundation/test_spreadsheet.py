import csv
import io

from hypothesis import given, settings
from hypothesis import strategies as st

from ferrybus.foundation import spreadsheet


@settings(derandomize=True, database=None, max_examples=300)
@given(st.lists(st.text('a1 ,;"=+-@\uff1d\t\n\xa0\udcff', max_size=4), min_size=1, max_size=3))
def test_a_cell_is_written_alike_whatever_stands_beside_it(cells):
    def read(row):
        (found,) = csv.reader(io.StringIO(spreadsheet.rows([row]).decode(), newline=""))
        return found

    assert read(cells) == read([*cells, '"'])[:-1]
    assert not any(each.lstrip(' "').startswith(tuple("=+-@\uff1d")) for each in read(cells))
