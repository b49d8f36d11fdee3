import pytest

from ferrybus.config.checks.cross_checks import load_config
from ferrybus.foundation.errors import ConfigError

URL = "url: 'https://erp.example/in'"


def load(
    tmp_path, source="type: file, path: in, after: delete", destination="type: file, path: out", more=""
):
    path = tmp_path / "ferrybus.yaml"
    path.write_text(f"{more}transfers:\n  t:\n    source: {{{source}}}\n    destination: {{{destination}}}\n")
    return load_config(path).parts("t")[0]


@pytest.mark.parametrize(
    ("written", "address"),
    [
        (" HTTPS://ERP.example:443", "https://erp.example/"),
        ("https://bücher.example/ä b?key=1", "https://xn--bcher-kva.example/%C3%A4%20b"),
        ("http://[::1]:80/%Date:yyyy/MM%/*", "http://[::1]/%Date:yyyy/MM%/*"),
        ("https://erp.example/${HOOK}/in", "https://erp.example/.../in"),
    ],
)
def test_a_url_has_one_spelling_without_secrets(tmp_path, monkeypatch, written, address):
    monkeypatch.setenv("HOOK", "s3cret")
    transfer = load(tmp_path, destination=f"type: http, url: '{written}'")
    assert transfer.destinations[""].connection.address == address


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ("url: erp.example/in", "write a whole URL"),
        ("url: 'https://a:s3cret@erp.example/'", "cannot hold a login"),
        ("url: 'https://%Value:host%/in'", "only after the host"),
        ("url: 'https://erp.example/%Dat%'", "neither a macro nor an escape"),
        ("url: 'https://erp.example/%Value:order%'", "no earlier step extracts 'order'"),
        ("url: 'http://erp.example/', token: s3cret", "anyone on the network"),
        (f"{URL}, token: s3cret, user: a", "Remove one of them"),
        (f"{URL}, headers: {{Content-Length: '1'}}", "sets this header itself"),
        (f'{URL}, headers: {{A: "s3cret\\r\\nB: 1"}}', "line break"),
        (f"{URL}, fields: {{a: b}}", "needs 'file_field'"),
        (f"{URL}, client_cert: none.pem", "cannot read it"),
        (f"{URL}, if_exists: skip", "is for folders, and this is a URL"),
    ],
)
def test_a_mistake_in_a_destination_is_named(tmp_path, settings, complaint):
    with pytest.raises(ConfigError, match=complaint) as caught:
        load(tmp_path, destination=f"type: http, {settings}")
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        (f"{URL}, after: delete", "only read"),
        (f"{URL}, method: PUT", "for a destination"),
        ("url: 'https://erp.example/%Guid%'", "no value in a source"),
        (f"{URL}, headers: {{Day: '%Date%'}}", "only in 'url' and 'query'"),
    ],
)
def test_a_mistake_in_a_source_is_named(tmp_path, settings, complaint):
    with pytest.raises(ConfigError, match=complaint):
        load(tmp_path, source=f"type: http, {settings}")


def test_a_connections_path_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="for folders"):
        load(
            tmp_path, source="connection: erp", more=f"connections:\n  erp: {{type: http, {URL}, path: in}}\n"
        )
