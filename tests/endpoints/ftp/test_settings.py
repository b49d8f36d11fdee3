import subprocess
import sys

import pytest
from pydantic import ValidationError

from ferrybus.endpoints import SettingError
from ferrybus.endpoints.ftp import FtpEndpoint, FtpSettings
from tests.support.certificates import Certificate

PIN = bytes(range(200, 232))


@pytest.fixture
def make(tmp_path):
    return lambda **values: FtpEndpoint(
        FtpSettings.parse({"host": "ftp.example", "user": "a"} | values, tmp_path)
    )


def test_tls_is_on_by_default_and_chooses_the_port(make):
    assert (make().settings.tls, make().address) == ("explicit", "ftp://a@ftp.example:21")
    assert make(tls="implicit").address == "ftp://a@ftp.example:990"


@pytest.mark.parametrize(
    "written",
    [PIN.hex(), PIN.hex(" "), f"SHA256:{PIN.hex(':')}", f"sha256 Fingerprint={PIN.hex(':').upper()}"],
)
def test_a_fingerprint_is_read_as_tools_print_it(make, written):
    assert make(fingerprint=written).settings.fingerprint == [PIN.hex(":").upper()]


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"fingerprint": PIN[:20].hex()}, "SHA-256"),
        ({"user": "a\r\nDELE b"}, "one line"),
        ({"site": "A=1\nDELE b"}, "one line"),
        ({"name_encoding": "utf-16"}, "cannot be in"),
        ({"name_encoding": "klingon"}, "cannot be in"),
        ({"active_ports": "50100-50000"}, "first and the last"),
        ({"active_address": "me.example"}, "IP address"),
    ],
)
def test_a_bad_value_is_explained(make, values, complaint):
    with pytest.raises(ValidationError, match=complaint):
        make(**values)


@pytest.mark.parametrize(
    ("values", "key", "complaint"),
    [
        ({"tls": "none", "fingerprint": PIN.hex()}, "fingerprint", "no effect"),
        ({"ca_file": "a.pem", "fingerprint": PIN.hex()}, "ca_file", "no effect"),
        ({"active_ports": "50000"}, "active_ports", "'mode: active'"),
        ({"mode": "active", "proxy": {"type": "http", "host": "p", "port": 1}}, "mode", "passive"),
        ({"ca_file": "nothing.pem"}, "ca_file", "No such file"),
        ({"ca_file": "a.key"}, "ca_file", "no certificate"),
        ({"client_cert": "a.key"}, "client_cert", "openssl pkcs12"),
        ({"client_cert": "a.pem"}, "client_cert", "'client_key'"),
        ({"client_cert": "a.pem", "client_key": "b.key"}, "client_key", "not the key of"),
    ],
)
def test_settings_that_cannot_work_are_found_without_the_server(make, tmp_path, values, key, complaint):
    for name in "ab":
        Certificate(tmp_path, name)
    with pytest.raises(SettingError, match=complaint) as error:
        make(**values).check()
    assert error.value.key == key


def test_a_check_does_not_load_aioftp():
    code = (
        "import sys; from ferrybus.endpoints.ftp import *; e = FtpEndpoint(FtpSettings(host='h', user='u'));"
        "e.check(); print(e.address, 'aioftp' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "ftp://u@h:21 False\n"
