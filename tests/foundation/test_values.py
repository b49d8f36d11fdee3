import json

import pytest
from pydantic import TypeAdapter, ValidationError

from ferrybus.foundation.references import UnresolvedReference, resolve
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import Duration, NamePattern, Settings, Size
from ferrybus.foundation.text import printable


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (Duration, "0", 0),
        (Duration, "500ms", 0.5),
        (Duration, "1.5 S", 1.5),
        (Duration, "1h30m", 5400),
        (Duration, "2 days 1 minute", 172_860),
        (Size, "100", 100),
        (Size, "512KiB", 524_288),
        (Size, "4.1 MB", 4_100_000),
    ],
)
def test_quantities_are_read_with_their_units(kind, text, value):
    assert TypeAdapter(kind).validate_python(text) == value


@pytest.mark.parametrize("kind", [Duration, Size])
@pytest.mark.parametrize(
    "text", ["", "-5s", "1,5s", "12:30", "5 weeks", "1h30", "9" * 400 + "s", "9" * 5000, []]
)
def test_an_unclear_or_endless_quantity_is_refused_with_examples(kind, text):
    with pytest.raises(ValidationError, match="such as"):
        TypeAdapter(kind).validate_python(text)


@pytest.mark.parametrize("pattern", ["a?.txt", "*_*", "sub/*", "..", "a\\b", "a\nb", " "])
def test_a_name_pattern_that_cannot_give_a_name_is_refused(pattern):
    with pytest.raises(ValidationError):
        TypeAdapter(NamePattern).validate_python(pattern)


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("SET", "value ${SET}")
    monkeypatch.setenv("EMPTY", "")
    monkeypatch.delenv("UNSET", raising=False)


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("a ${SET} b", "a value ${SET} b"),
        ("${UNSET:-x:y}${EMPTY:-z}${UNSET:-}", "x:yz"),
        ("$${SET} $SET $$ $", "${SET} $SET $$ $"),
    ],
)
def test_references_are_filled_in_once(tmp_path, written, value):
    assert resolve(written, tmp_path) == value


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("${UNSET}", "UNSET is not set"),
        ("${EMPTY}/in", "EMPTY is not set, or is empty"),
        ("${SET:-${UNSET}}", "another reference"),
        ("pa${hunter2", "not a reference"),
        ("pa${hunter2!}", "not a reference"),
        ("${file:absent}", "No such file"),
    ],
)
def test_a_reference_without_a_value_names_the_cause(tmp_path, written, cause):
    with pytest.raises(UnresolvedReference, match=cause) as caught:
        resolve(written, tmp_path)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("saved", ["pä ss", "pä ss\n", "\ufeffpä ss\r\n", "\npä ss\n\n  \n"])
def test_a_file_gives_its_value_however_it_was_saved(tmp_path, saved):
    (tmp_path / "secret").write_bytes(saved.encode())
    assert resolve("${file:secret}", tmp_path) == "pä ss"


def test_a_file_of_several_lines_keeps_them(tmp_path):
    (tmp_path / "key").write_bytes(b"BEGIN\r\n\r\nkey\r\nEND\r\n")
    assert resolve("${file:key}", tmp_path) == "BEGIN\n\nkey\nEND"


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (b"\n", "is empty"),
        (b"hunter2 \r\n", "ends with a space"),
        (b"hunter2\xe4", "not UTF-8"),
        ("hunter2".encode("utf-16"), "not UTF-8"),
        ("hunter2".encode("utf-16-le"), "not UTF-8"),
        pytest.param(b"hunter2" * 200_000, "over 1 MiB", id="large"),
    ],
)
def test_an_unclear_file_is_refused_and_not_quoted(tmp_path, saved, cause):
    (tmp_path / "secret").write_bytes(saved)
    with pytest.raises(UnresolvedReference, match=cause) as caught:
        resolve("${file:secret}", tmp_path)
    assert "hunter2" not in str(caught.value)


class Login(Settings):
    password: Secret
    port: int = 0


@pytest.mark.parametrize("written", ["hunter2", "${UNSET:-hunter2}"])
def test_a_secret_shows_only_when_it_is_revealed(tmp_path, written):
    login = Login.parse({"password": written}, tmp_path)
    with pytest.raises(ValidationError) as caught:
        Login.parse({"password": [written], "pasword": written, "port": written}, tmp_path)
    shown = [repr(login), f"{login.password}", login.model_dump_json(), str(caught.value)]
    assert "hunter2" not in json.dumps([shown, Login.model_json_schema()])
    assert login.password.reveal() == "hunter2"


def test_a_secret_file_is_read_each_time_it_is_used(tmp_path):
    secret = Login.parse({"password": "${file:secret}"}, tmp_path).password
    for value in ("old", "new"):
        (tmp_path / "secret").write_text(value)
        assert secret.reveal() == value


def test_text_that_could_steer_a_terminal_is_spelt_out():
    assert printable("Å 日本\n\x1b[2J\u202e\udce4") == r"Å 日本\n\x1b[2J\u202e\xe4"
