import json
import tempfile

import pytest


@pytest.fixture
def configure(project, tmp_path, monkeypatch):
    """Writes the transfer `t`, whose sides are local unless they name the connection `bank`."""
    (tmp_path / "temp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temp"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temp"))

    def write(bank=None, *, source=None, destination=None, **sections):
        def side(given, defaults):
            return (
                ({} if {"connection", "type"} & set(given or ()) else {"type": "file"})
                | defaults
                | (given or {})
            )

        transfer = {
            "source": side(source, {"path": "in", "after": "delete"}),
            "destination": side(destination, {"path": "out"}),
        }
        sections["transfers"] = {"t": transfer, **sections.get("transfers", {})}
        if bank:
            sections["connections"] = {"bank": bank, **sections.get("connections", {})}
        project.write("ferrybus.yaml", json.dumps(sections, default=str))

    return write
