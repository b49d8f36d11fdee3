import json
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import ValidationError

from ferrybus.endpoints.proxy import ProxySettings
from ferrybus.endpoints.sftp import SftpEndpoint, SftpSettings
from ferrybus.foundation.errors import SettingError


def endpoint(folder=Path("/config"), **values):
    return SftpEndpoint(SftpSettings.parse({"host": "bank.example", "user": "acme"} | values, folder))


def test_reading_a_configuration_does_not_import_asyncssh():
    script = """
import sys
from ferrybus.endpoints.sftp import SftpEndpoint
endpoint = SftpEndpoint(SftpEndpoint.settings_model()(host="a", user="b", key_file="k", host_key="0" * 32))
endpoint.address, endpoint.files_in_flight, endpoint.settings_for_recovery(), endpoint.absolute("a")
print({"asyncssh", "python_socks"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("host", "address"),
    [
        ("Bank.Example", "bank.example"),
        ("[::1]", "[::1]"),
        ("0:0::1", "[::1]"),
        ("bänk.example", "xn--bnk-qla.example"),
    ],
)
def test_an_address_has_one_spelling(host, address):
    assert endpoint(host=host).address == f"sftp://acme@{address}:22"


def test_a_tilde_is_the_home_folder():
    assert [endpoint().absolute(path) for path in ("~", "~/in/", "/in//a", "~a")] == [
        ".",
        "in",
        "/in/a",
        "~a",
    ]


@pytest.mark.parametrize(
    ("values", "advice"),
    [
        ({"host": "sftp://bank.example"}, "only a name"),
        ({"host": "bank.example:22"}, "only a name"),
        ({"host": "a\r\nb"}, "only a name"),
        ({"host_key": "SHA256:tooshort"}, "not a host key"),
        ({"host_key": "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI"}, "not a host key"),
        ({"name_encoding": "utf-16"}, "cannot be in utf-16"),
        ({"name_encoding": "klingon"}, "no encoding"),
        ({"timeout": "0"}, "greater than 0"),
    ],
)
def test_mistakes_are_refused_with_advice(values, advice):
    with pytest.raises(ValidationError, match=advice):
        endpoint(**values)


def test_settings_for_recovery_hold_references_and_absolute_paths():
    jump = {"host": "gate", "user": "me", "password": "${GATE}"}
    original = endpoint(key_file="keys/id", passphrase="${file:keys/word}", jump_hosts=jump, timeout="2m")
    values = json.loads(json.dumps(original.settings_for_recovery()))
    assert values == {
        "host": "bank.example",
        "user": "acme",
        "key_file": "/config/keys/id",
        "passphrase": "${file:/config/keys/word}",
        "timeout": 120,
        "jump_hosts": [jump],
    }
    assert endpoint(Path("/elsewhere"), **values).settings_for_recovery() == values


@pytest.mark.parametrize(
    "values",
    [
        {"password": "literal"},
        {"password": "${NAME:-literal}"},
        {"answers": {"pin": "literal"}},
        {"jump_hosts": {"host": "gate", "user": "me", "key": "literal"}},
        {"proxy": {"type": "http", "host": "proxy", "port": 1, "password": "literal"}},
    ],
)
def test_a_literal_secret_is_never_recorded(values):
    assert endpoint(**values).settings_for_recovery() is None
    assert "literal" not in repr(endpoint(**values).settings)


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        ("PuTTY-User-Key-File-3: ssh-ed25519\nEncryption: none\n", r"puttygen \S+/key -O private-openssh"),
        ("ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 me", "is a public key"),
        ("-----BEGIN OPENSSH PRIVATE KEY-----\nb3Blbn\n", "must be whole"),
        ("", "not a private key"),
        (None, "No such file"),
    ],
)
def test_check_explains_a_key_that_cannot_be_used(tmp_path, content, advice):
    if content is not None:
        (tmp_path / "key").write_text(content)
    with pytest.raises(SettingError, match=advice) as raised:
        endpoint(tmp_path, key_file="key").check()
    assert raised.value.key == "key_file"
    with pytest.raises(SettingError, match=f"for gate, .*{advice}") as raised:
        endpoint(tmp_path, jump_hosts={"host": "gate", "user": "me", "key_file": "key"}).check()
    assert raised.value.key == "jump_hosts"


def test_the_bypass_list_takes_names_patterns_and_networks():
    rules = ["Intranet", "*.corp.example", ".lan.example", "10.0.0.0/8", "192.168.*"]
    proxy = ProxySettings(type="http", host="proxy", port=1, bypass=rules)
    direct = ["intranet", "a.corp.example", "a.lan.example", "10.1.2.3", "192.168.0.1"]
    through = ["intranet.example", "notcorp.example", "plan.example", "11.1.2.3"]
    assert [host for host in direct + through if proxy.applies_to(host)] == through
