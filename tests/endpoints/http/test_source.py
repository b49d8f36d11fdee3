"""A URL as a source."""

import gzip
import json
import os
import uuid
from datetime import UTC, datetime, timedelta

import pytest

from ferrybus.endpoints.bandwidth import Bandwidth
from ferrybus.endpoints.http import download
from ferrybus.foundation import clock
from ferrybus.transfer.source import listing
from tests.support.api import Inbox, Then
from tests.support.world import LONG_AGO, World

LARGE = download.ALWAYS_COMPARED + 1
GZIP = {"Content-Encoding": "gzip"}


@pytest.fixture
def fetching(api, tmp_path):
    def make(path="/rates.csv", direct=True, **settings):
        return World(tmp_path, lambda folder: Inbox(folder, api.settings(path, direct=direct) | settings))

    return make


def fetched(world):
    result = world.run()
    assert result.failed + result.errors == [], world.account()
    return [world.destination.take(name) for name in world.destination.visible()]


@pytest.mark.parametrize("size", [10, LARGE])
def test_a_file_on_nginx_goes_once_for_each_change(api, fetching, size):
    file = api.files / f"{uuid.uuid4()}.csv"
    world = fetching(f"/dav/{file.name}", direct=False)
    for number, (content, is_new) in enumerate([(b"1", True), (b"1", False), (b"2", True), (b"1", True)]):
        file.write_bytes(content * size)
        os.utime(file, (LONG_AGO + number,) * 2)
        assert fetched(world) + fetched(world) == [content * size] * is_new


@pytest.mark.parametrize(
    "etags", [[None] * 3, ['"same"'] * 3, ['"1"', '"2"', '"3"']], ids=["none", "stuck", "restless"]
)
def test_the_content_decides_whatever_the_etag_says(api, fetching, etags):
    world, got = fetching(), []
    for etag, content in zip(etags, (b"one", b"one", b"two"), strict=True):
        api.usually = Then(200, {"ETag": etag}, content)
        got.append(fetched(world))
    assert got == [[b"one"], [], [b"two"]]


def test_a_large_file_with_the_same_etag_is_downloaded_only_once_a_day(api, fetching, monkeypatch):
    api.usually = Then(200, {"ETag": '"stuck"'}, b"1" * LARGE)
    world = fetching()
    assert len(fetched(world)) == 1
    api.usually = api.usually._replace(body=b"2" * LARGE)
    assert fetched(world) == []
    later = clock.now() + timedelta(days=1)
    monkeypatch.setattr(clock, "now", lambda: later)
    assert fetched(world) == [b"2" * LARGE]


@pytest.mark.parametrize("size", [10, LARGE])
@pytest.mark.parametrize("way", ["baseline", "drop", "drop after a change", "drop, and a day without a run"])
def test_a_version_that_was_passed_over_unread_does_not_stop_later_ones(api, project, monkeypatch, size, way):
    def serve(content):
        api.usually = Then(200, {"ETag": f'"{content.decode()}"'}, content * size)

    def run(*words):
        return project.ferrybus(*words, "-c", str(config)).code

    transfer = {
        "source": api.settings("/rates.csv", direct=True),
        "destination": {"type": "file", "path": str(project / "out")},
    }
    config = project.write("ferrybus.yaml", json.dumps({"transfers": {"t": transfer}}))
    serve(b"1")
    if way == "baseline":
        assert run("run", "t", "--baseline") == 0
    else:
        assert (run("log", "to have a log"), run("backup")) == (0, 0)
        (backup,) = (project / ".ferrybus/backups").glob("*.tar.gz")
        assert project.ferrybus("restore", str(backup), "--to", str(project / "restored")).code == 0
        config = project / "restored/ferrybus.yaml"
        assert (run("resume", "t"), run("run", "t"), run("drop", "--all", "t")) == (0, 1, 0)
    if way != "drop after a change":
        if way != "drop, and a day without a run":
            assert run("run", "t") == 0
        later = clock.now() + timedelta(days=1)
        monkeypatch.setattr(clock, "now", lambda: later)
        assert (run("run", "t"), project.names("out")) == (0, [])
    serve(b"2")
    assert run("run", "t") == 0
    assert (project / "out/rates.csv").read_bytes() == b"2" * size


@pytest.mark.parametrize(
    "cut_off",
    [
        Then(200, {"Content-Length": 5}, b"who"),
        Then(200, {"Content-Length": None, "Transfer-Encoding": "chunked"}, b"3\r\nwho\r\n"),
        Then(200, {"Content-Length": None}, b"who"),
    ],
    ids=["length", "chunked", "neither"],
)
def test_a_body_that_is_cut_off_is_never_a_file(api, fetching, cut_off):
    api.script, api.usually = [cut_off], Then(200, {"Content-Length": None}, b"whole")
    assert fetched(fetching()) == [b"whole"]


def test_a_redirect_takes_no_login_to_another_server(api, fetching):
    api.script = [
        Then(302, {"Location": "/moved"}),
        Then(307, {"Location": f"{api.url}/cdn"}),
        Then(200, body=b"1"),
    ]
    world = fetching(token="secret", headers={"X-Key": "key"})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_CERT_FILE", api.authority.file)
        assert fetched(world) == [b"1"]
    logins = [(each.headers["Authorization"], each.headers["X-Key"]) for each in api.requests]
    assert logins == [("Bearer secret", "key")] * 2 + [(None, None)]


@pytest.mark.parametrize(
    ("answer", "complaint"),
    [
        (Then(200, body=b"\n<!DOCTYPE html><form>"), "web page"),
        (Then(404), "404 Not Found"),
        (Then(206, body=b"wh"), "206"),
        (Then(302, {"Location": "/again"}), "redirects over 5 times"),
        (Then(302, {"Location": "http://127.0.0.1:1/"}), "not protected by TLS"),
        (Then(200, body=bytes(2000)), "max_size"),
        (Then(200, GZIP, gzip.compress(bytes(2000))), "max_size"),
        (Then(200, GZIP, gzip.compress(b"whole")[:-4]), "cut off"),
        (Then(200, {"Content-Encoding": "br"}, b"?"), "compresses it unasked"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_is_not_the_file_fails_the_run(api, fetching, answer, complaint):
    api.usually = answer
    world = fetching(direct=False, max_size="1KB")
    assert complaint in world.run().errors[0]
    assert world.destination.names() == []


def test_gzip_that_was_not_asked_for_is_unpacked(api, fetching):
    api.usually = Then(200, GZIP, gzip.compress(bytes(3_000_000)) + gzip.compress(b"end"))
    assert fetched(fetching()) == [bytes(3_000_000) + b"end"]


@pytest.mark.parametrize("framing", [{}, {"Content-Length": None}], ids=["length", "none"])
def test_a_later_run_asks_for_a_large_file_only_if_its_etag_has_changed(api, fetching, framing):
    api.usually = Then(200, {"ETag": '"1"'} | framing, b"1" * LARGE)
    assert len(fetched(world := fetching())) == 1
    api.script, api.requests = [Then(304)], []
    assert fetched(world) == []
    assert [each.headers["If-None-Match"] for each in api.requests] == ['"1"']
    api.usually = Then(200, {"ETag": '"2"'} | framing, b"2" * LARGE)
    assert fetched(world) == [b"2" * LARGE]


def at(monkeypatch, day):
    monkeypatch.setattr(clock, "now", lambda: datetime(2031, 5, day, 12, tzinfo=UTC))


def test_each_date_has_its_own_file_and_gets_a_last_look(api, fetching, monkeypatch):
    (folder := api.files / "2031/05").mkdir(parents=True)
    world = fetching("/dav/%Date:yyyy/MM%/rates_%Day%.csv", direct=False, query={"to": "%Date+1d%"})
    at(monkeypatch, 1)
    assert fetched(world) == []
    for name in ("rates_01.csv", "rates_02.csv"):
        (folder / name).write_bytes(b"same")
    at(monkeypatch, 2)
    world.run()
    assert world.destination.names() == ["rates_01.csv", "rates_02.csv"]
    assert len(fetched(world)) == 2
    at(monkeypatch, 3)
    assert fetched(world) + fetched(world) == []


def test_a_past_date_that_is_refused_does_not_hold_up_todays(api, fetching, monkeypatch):
    world, api.usually = fetching("/%Day%.csv"), Then(403)
    at(monkeypatch, 1)
    assert "403" in world.run().errors[0]
    at(monkeypatch, 2)
    monkeypatch.setattr(listing, "looks_at_once", lambda _: 1)
    api.script = [Then(200, body=b"today")]
    assert fetched(world) == [b"today"]


def test_a_download_keeps_to_the_bandwidth_and_is_counted_once(api, fetching, monkeypatch):
    api.usually, world, taken = Then(200, body=bytes(5000)), fetching(), []

    async def take(_, size):
        taken.append(size)

    monkeypatch.setattr(Bandwidth, "take", take)
    config = json.loads(world.config.read_text())
    config["connections"] = {"bank": world.source.settings | {"bandwidth": "100KB"}}
    config["transfers"]["job"]["source"] = {"connection": "bank"}
    world.config.write_text(json.dumps(config))
    assert len(fetched(world)) == 1
    assert world.run().delivered == []  # which downloads it again, and does not read it
    assert sum(taken) == 10_000


def test_retry_after_holds_for_later_runs(api, fetching):
    api.usually, world = Then(429, {"Retry-After": "7200"}), fetching()
    world.run()
    assert "to be left alone until" in world.run().errors[0]
    assert len(api.requests) == 1
