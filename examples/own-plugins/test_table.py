import pytest
from table import Table, TableSettings

from ferrybus.endpoints.conformance import FolderEndpointConformance


class TestTable(FolderEndpointConformance):
    real_folders = False  # a folder is only the start of a path

    @pytest.fixture
    def endpoint(self, tmp_path):
        return Table(TableSettings(database=tmp_path / "test.sqlite"))

    @pytest.fixture
    def folder(self):
        return "scratch"

    def allows_name(self, name):
        return name == name.encode(errors="replace").decode()  # SQLite's text is UTF-8
