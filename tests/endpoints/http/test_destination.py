"""Files to an API: what is sent, and what each answer leads to."""

import json
import time
from datetime import datetime, timedelta
from itertools import accumulate

import pytest

from ferrybus.cli.main import execute
from ferrybus.endpoints.http import answers, wire
from ferrybus.foundation import clock
from tests.support.api import Then
from tests.support.certificates import Certificate
from tests.support.servers import free_port
from tests.support.token_issuer import TokenIssuer

PAYMENT = b"pay 100 to A\n"
ORDER = [{"type": "extract", "values": {"order": {"json": "order"}}}]


def one_file(world, name="a.txt", content=PAYMENT):
    world.will_produce(name, content)
    return world.run()


def order(world, text):
    return one_file(world.configure(steps=ORDER), "a.json", json.dumps({"order": text}).encode())


def test_a_file_is_posted_and_the_answer_is_in_its_story(api, sending, capsys):
    api.script = [Then(201, {"Location": "/orders/17?sig=abc"}, b'{"id": 17}', takes=True)]
    one_file(world := sending(user="acme", password="pässword"), "a.xml")
    (request,) = api.requests
    assert (request.method, request.headers["Content-Type"]) == ("POST", "application/xml")
    assert request.headers["Authorization"] == "Basic YWNtZTpww6Rzc3dvcmQ="
    (event,) = world.events("file.delivered")
    assert event.data["answer"] == {"status": 201, "location": "/orders/17", "body": '{"id": 17}'}
    assert execute(["trace", "a.xml", "-c", str(world.config)]) == 0
    assert '201 Created, Location /orders/17: {"id": 17}' in capsys.readouterr().out
    world.drain()
    world.assert_each_arrived_once()


def test_nginx_stores_a_put_under_the_files_name(api, sending):
    content = bytes(range(256)) * 20_000
    one_file(sending(url=f"{api.url}/dav/%Sequence:3%_*", method="PUT"), "ä #?%41.bin", content)
    assert (api.files / "001_ä #?%41.bin").read_bytes() == content


def test_a_value_stays_text_in_the_url_a_header_and_a_form(api, sending):
    text = 'ä/b?c=d&e#"%Guid%'
    value = "%Value:order%"
    settings = {"headers": {"X-Order": value}, "query": {"q": value}, "fields": {"order": value}}
    order(
        sending(suffix=f"/%C3%BCber%20ö/{value}?o={value}", direct=True, file_field="doc", **settings), text
    )
    (request,) = api.requests
    escaped = "%C3%A4%2Fb%3Fc%3Dd%26e%23%22%25Guid%25"
    assert request.target.split("/", 2)[2] == f"%C3%BCber%20%C3%B6/{escaped}?o={escaped}&q={escaped}"
    assert request.headers["X-Order"] == "%C3%A4/b?c=d&e#%22%25Guid%25"
    field, file = request.parts
    assert field.get_payload(decode=True).decode() == text
    assert (file.get_param("name", header="Content-Disposition"), file.get_filename()) == ("doc", "a.json")


@pytest.mark.parametrize("text", ["..", "a/../../b"])
def test_a_value_cannot_lead_to_another_url(api, sending, text):
    (failure,) = order(sending(suffix="/%Value:order%/lines"), text).failed
    assert "another URL" in failure["error"]
    assert api.requests == []


@pytest.mark.parametrize(
    "answer",
    [Then(takes=True), Then(500), Then(503), Then(504), Then(302, {"Location": "/login"}), Then(303)],
    ids=lambda then: then.status,
)
def test_what_may_have_been_processed_is_in_doubt_and_not_sent_again(api, sending, answer):
    api.script = [answer]
    world = sending()
    assert len(one_file(world).in_doubt) == 1
    world.run()
    assert (len(api.requests), world.source.names()) == (1, ["a.txt"])
    assert f"answered {answer.status or 502}" in world.events("file.in_doubt")[0].message


def test_an_idempotent_api_gets_the_same_key_until_it_answers(api, sending):
    api.script = [Then(takes=True), Then(409), Then(500)]
    world = sending(idempotent=True, direct=True)
    world.will_produce("a.txt", PAYMENT, PAYMENT)
    world.drain()
    world.assert_each_arrived_once()
    keys = [each.headers["Idempotency-Key"] for each in api.requests]
    assert keys[:4] == keys[:1] * 4
    assert keys[4] != keys[0]


def test_a_repeat_is_not_risked_once_the_api_may_have_forgotten_the_key(api, sending, monkeypatch):
    api.script = [Then(takes=True)]
    one_file(world := sending(idempotent="1h").configure(retries=0))
    later = clock.now() + timedelta(minutes=50)
    monkeypatch.setattr(clock, "now", lambda: later)
    assert (len(world.run().in_doubt), len(api.requests)) == (1, 1)


@pytest.mark.parametrize("status", [301, 307, 308, 403, 404])
def test_a_refusal_leaves_the_file_for_a_later_run_and_no_redirect_is_followed(api, sending, status):
    api.script = [Then(status, {"Location": "/login"})]
    result = one_file(world := sending().configure(source={"reject_to": "bad"}))
    assert (len(result.failed), result.in_doubt, len(api.requests)) == (1, [], 1)
    world.drain()
    world.assert_each_arrived_once()


def test_a_rejected_file_goes_to_reject_to_with_the_answer(api, sending):
    api.script = [Then(422, body=b"no such account")]
    one_file(world := sending().configure(source={"reject_to": "bad"}))
    assert (world.root / "bad/a.txt").read_bytes() == PAYMENT
    assert "no such account" in (world.root / "bad/a.txt.reason.txt").read_text()


def test_a_large_file_that_nginx_refuses_early_is_not_in_doubt(api, sending):
    result = one_file(sending(url=f"{api.url}/small/"), content=bytes(8_000_000))
    assert "413" in result.failed[0]["error"]
    assert not result.in_doubt


def test_statuses_say_what_this_server_means(api, sending):
    api.script = [Then(503), Then(303, takes=True)]
    one_file(world := sending(statuses={303: "delivered", 503: "later"}))
    world.drain()
    world.assert_each_arrived_once()


def test_retry_after_is_waited_for(api, sending):
    api.script = [
        Then(429, {"Retry-After": "0.3"}),
        Then(503, {"Retry-After": "Thu, 01 Jan 1970 00:00:00 GMT"}),
    ]
    world, began = sending(), time.monotonic()
    assert len(one_file(world).delivered) == 1
    assert time.monotonic() - began > 0.3
    assert "trying again in 0.3 s" in world.events("file.retrying")[0].message


def test_a_429_without_retry_after_pauses_the_other_files_too(api, sending, monkeypatch):
    monkeypatch.setattr(answers, "_PAUSE_AFTER_429", 1000)
    api.script = [Then(429)]
    assert many_files(sending(), 3).delivered == []
    assert len(api.requests) == 1


def test_a_long_retry_after_is_left_to_a_run_after_it(api, sending, monkeypatch):
    api.script = [Then(429, {"Retry-After": "7200"})]
    world = sending()
    world.will_produce("b.txt", PAYMENT)
    result = one_file(world)
    assert (len(api.requests), result.in_doubt, result.delivered) == (1, [], [])
    assert datetime.fromisoformat(result.retry_at) > clock.now() + timedelta(minutes=119)
    assert "to be left alone until" in world.run().failed[0]["error"]
    assert len(api.requests) == 1
    later = clock.now() + timedelta(minutes=121)
    monkeypatch.setattr(clock, "now", lambda: later)
    assert len(world.run().delivered) == 2


def test_in_doubt_resend_sends_again_in_the_same_run(api, sending):
    api.script = [Then(500)]
    assert len(one_file(sending().configure(in_doubt="resend")).delivered) == 1


def test_a_file_in_doubt_can_be_sent_again_after_its_source_is_replaced(api, sending):
    api.script = [Then(500)]
    one_file(world := sending())
    world.source.put("a.txt", b"newer")
    world.resolve("resend")
    world.drain()
    assert sorted(each.body for each in api.requests) == [b"newer", PAYMENT, PAYMENT]
    assert len({each.headers["Idempotency-Key"] for each in api.requests}) == 2


def test_no_more_files_are_at_risk_of_doubt_than_max_requests(api, sending):
    many_files(world := sending(max_requests=3, direct=True), 30)
    changes = [{"file.staged": 1, "file.delivered": -1}.get(each.type, 0) for each in world.events()]
    assert max(accumulate(changes)) == 3


def test_a_server_that_is_down_puts_nothing_in_doubt(sending):
    result = one_file(sending(url=f"https://127.0.0.1:{free_port()}/"))
    assert "cannot connect" in result.failed[0]["error"]
    assert result.failed[0]["error"].count("https://") == 1
    assert not result.in_doubt


def many_files(world, count=10):
    for number in range(count):
        world.will_produce(f"{number}.txt", PAYMENT)
    return world.run()


@pytest.mark.parametrize("idempotent", [False, True])
def test_a_server_that_closes_used_connections_unannounced_puts_nothing_in_doubt(api, sending, idempotent):
    api.hangs_up_unannounced = True
    world = sending(direct=True, idempotent=idempotent)
    assert many_files(world).in_doubt == []
    world.drain()
    world.assert_each_arrived_once()


@pytest.mark.parametrize("expecting", [None, 417, 400, "silence"])
def test_a_used_connection_carries_a_file_only_if_the_server_goes_along(api, sending, monkeypatch, expecting):
    monkeypatch.setattr(wire, "_CONTINUE_SECONDS", 0.05 if expecting == "silence" else 60)
    api.expecting = expecting
    world = sending(direct=True).configure(order="name")
    assert len(many_files(world, 4).delivered) == 4
    asked = [each.headers["Expect"] is not None for each in api.requests]
    assert asked == [False, expecting in (None, "silence"), not expecting, not expecting]


def test_a_server_that_fails_every_request_puts_few_files_in_doubt(api, sending):
    api.usually = Then(500)
    assert len(many_files(sending()).in_doubt) == len(api.requests) == 3


def test_a_wrong_password_is_tried_once(api, sending):
    api.usually = Then(401)
    assert "refused the login" in many_files(sending(user="acme", password="wrong")).failed[0]["error"]
    assert len(api.requests) == 1


def test_an_oauth2_token_is_shared_and_replaced_when_refused(api, sending, tmp_path):
    with TokenIssuer(tmp_path) as issuer:
        issuer.faults = [(200, {"access_token": "revoked", "expires_in": 120})] * 2
        api.script = [Then(401)]
        oauth2 = {"token_url": issuer.url, "client_id": "bus", "ca_file": issuer.certificate.file}
        assert len(many_files(sending(oauth2=oauth2), 5).delivered) == 5
    assert (len(issuer.forms), len(api.requests)) == (2, 6)
    assert {each.headers["Authorization"] for each in api.requests} == {"Bearer revoked"}


def test_a_client_certificate_is_shown_and_its_lack_rejects_no_file(api, sending, tmp_path):
    world = sending()
    url = world.destination.settings["url"].replace(str(api.port), str(api.mutual_port), 1)
    result = one_file(world.configure(source={"reject_to": "bad"}, destination={"url": url}))
    assert "No required SSL certificate" in result.failed[0]["error"]
    own = Certificate(tmp_path, "own", api.authority, passphrase=b"open")
    world.configure(
        destination={"url": url, "client_cert": own.file, "client_key": own.key_file, "passphrase": "open"}
    )
    world.drain()
    world.assert_each_arrived_once()


def test_an_unknown_server_certificate_is_refused(api, sending, tmp_path):
    result = one_file(sending(ca_file=Certificate(tmp_path, "other").file))
    assert "certificate was refused" in result.failed[0]["error"]
    assert not api.requests


def test_no_secret_reaches_the_log(api, sending, monkeypatch):
    monkeypatch.setenv("HOOK", "s3cret-path")
    monkeypatch.setenv("KEY", "s3cret-header")
    echo = b's3cret-path s3cret-query s3cret-header Bearer s3cret-token {"access_token": "s3cret new"} '
    api.script = [
        Then(404, body=echo),
        Then(200, {"Location": "/x?t=s3cret"}, echo + bytes(range(1, 256)) * 999),
    ]
    world = sending(suffix="/${HOOK}?key=s3cret-query", token="s3cret-token", headers={"X-Key": "${KEY}"})
    one_file(world)
    assert len(world.run().delivered) == 1
    assert api.requests[0].target.endswith("/s3cret-path?key=s3cret-query")
    assert "s3cret" not in repr([(each.message, each.data) for each in world.events()])
    assert len(world.events("file.delivered")[0].data["answer"]["body"]) <= 1000


@pytest.mark.parametrize(
    "echo",
    [
        r"s3c\/r+\u00e9t==",
        r"s3c/r\u002B\u00E9t\u003d\u003d",
        "s3c%2fr%2b%c3%a9t%3d%3d",
        "s3c&#x2F;r &eacute;t==",
    ],
    ids=["php", "dotnet", "url", "html"],
)
@pytest.mark.parametrize("place", [{"query": {"k": "${KEY}"}}, {"suffix": "?k=${KEY}"}], ids=["query", "url"])
def test_a_secret_is_starred_out_however_the_server_escapes_it(api, sending, monkeypatch, echo, place):
    monkeypatch.setenv("KEY", "s3c/r+ét==")
    api.script = [Then(200, body=f"got {echo}.".encode())]
    one_file(world := sending(direct=True, **place))
    assert world.events("file.delivered")[0].data["answer"]["body"] == "got ********."


def test_check_states_the_guarantee_and_posts_nothing(api, sending, capsys):
    for idempotent, promise in ((False, "without 'idempotent'"), (True, "each file is sent once")):
        assert execute(["check", "--connect", "-c", str(sending(idempotent=idempotent).config)]) == 0
        said = "".join(capsys.readouterr())
        assert promise in said
        assert "the TLS certificate of the server" in said
    assert api.requests == []


def test_check_says_that_a_command_may_run_again(sending, capsys):
    world = sending().configure(steps=[{"type": "command", "command": ["cat"]}])
    assert execute(["check", "-c", str(world.config)]) == 0
    assert "a 'command' step may run again on any retry" in capsys.readouterr().out


def test_the_members_of_a_group_may_be_accounts_at_one_url(api, sending):
    world = sending()
    config = json.loads(world.config.read_text())
    config["connections"] = {
        name: world.destination.settings | {"token": name} for name in ("north", "south")
    }
    config["groups"] = {"shops": {"members": ["north", "south"]}}
    config["transfers"]["job"]["destination"] = {"connection": "shops"}
    world.config.write_text(json.dumps(config))
    one_file(world)
    assert sorted(each.headers["Authorization"] for each in api.requests) == ["Bearer north", "Bearer south"]
    assert len({each.headers["Idempotency-Key"] for each in api.requests}) == 2
