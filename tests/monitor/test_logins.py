"""Greeting the mail server, and logging in to it with a token."""

import json
import socket
import subprocess

import pytest

from tests.support.token_issuer import TokenIssuer


@pytest.fixture
def issuer(tmp_path):
    with TokenIssuer(tmp_path) as made:
        yield made


@pytest.fixture
def with_token(site, use_server):
    def configure(tls="starttls", **login):
        server = use_server(tls, login=("bus@example.com", "issued"))
        smtp = {key: value for key, value in server.settings.items() if key not in ("user", "password")}
        sections = {"smtp": smtp | login, "monitors": {"errors": {"to": "ops@example.com"}}}
        sections["routines"] = {
            "tell": {"tasks": {"mail": {"type": "mail", "to": "a@example.com", "subject": "s", "body": "b"}}}
        }
        site.project.write("ferrybus.yaml", json.dumps(sections))
        return server

    return configure


@pytest.fixture
def gmail(issuer):
    application = {"client_id": "app", "client_secret": "app-secret", "refresh_token": "granted"}
    return application | {"token_url": f"{issuer.url}/token", "ca_file": issuer.certificate.file}


@pytest.mark.parametrize("tls", ["starttls", "implicit"])
def test_alerts_and_mail_tasks_log_in_with_a_refreshed_token(site, with_token, issuer, gmail, tls):
    with_token(tls, oauth2=gmail)
    site.log("trouble")
    assert len(site.monitor()) == 1
    assert site.ferrybus("run", "tell").code == 0
    assert site.mails[-1].recipients == ["a@example.com"]
    form = {"client_id": "app", "client_secret": "app-secret", "refresh_token": "granted"}
    assert issuer.forms[0] == form | {"grant_type": "refresh_token"}


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ((503, "down"), "no token came from 127.0.0.1 (HTTP 503)"),
        ((200, {"access_token": "two\r\nlines"}), "no token came from 127.0.0.1 (HTTP 200)"),
        ((400, {"error": "invalid_grant", "error_description": "granted"}), "Get a new 'refresh_token'"),
        ((401, {"error": "invalid_client"}), "(HTTP 401 invalid_client). Check 'client_id'"),
        ((200, {"access_token": "for-another"}), "refused the login (535 5.7.8). Check 'user', and that"),
    ],
)
def test_mail_waits_for_a_token_and_no_secret_is_shown(site, with_token, issuer, gmail, fault, said):
    with_token(oauth2=gmail)
    issuer.faults.append(fault)
    site.log("trouble")
    outcome = site.ferrybus("monitor")
    assert said in outcome.err
    assert not [
        each for each in ("granted", "app-secret", "for-another") if each in f"{outcome}{site.events()}"
    ]
    assert len(site.monitor()) == 1


def test_an_untrusted_token_endpoint_names_its_own_ca_file(site, with_token, gmail):
    del gmail["ca_file"]
    with_token(oauth2=gmail)
    said = site.ferrybus("check", "--connect").out
    assert "FAILED  smtp: no token came" in said
    assert "the 'ca_file' beside it" in said


@pytest.mark.slow
def test_an_entra_application_logs_in_to_microsoft_365(site, with_token, issuer, monkeypatch):
    pytest.importorskip("azure.identity.aio")
    monkeypatch.setenv("AZURE_AUTHORITY_HOST", issuer.url)
    monkeypatch.setenv("SSL_CERT_FILE", issuer.certificate.file)  # read once, so it takes a new process
    with_token(
        credential={"type": "client_secret", "tenant_id": "acme", "client_id": "app", "client_secret": "x"}
    )
    issuer.faults.append((401, {"error": "invalid_client", "error_description": "AADSTS7000215: wrong"}))
    site.log("trouble")
    refused = site.project.start("monitor", stderr=subprocess.PIPE).communicate()[1]
    assert "Entra ID gave no token (AADSTS7000215)" in str(refused)
    assert site.project.start("monitor").wait() == 0
    assert (len(site.mails), issuer.forms[-1]["scope"]) == (1, "https://outlook.office365.com/.default")


def test_a_provider_that_has_switched_passwords_off_gets_the_right_advice(site, use_server):
    server = use_server("starttls", login=("bus", "other"))
    server.refusal = "535 5.7.139 Authentication unsuccessful, basic authentication is disabled. cGFzcw=="
    site.configure(smtp={"password": "pass"})
    outcome = site.ferrybus("check", "--connect")
    assert (outcome.code, "cGFzcw" in outcome.out) == (1, False)
    assert "refused the login (535 5.7.139)" in outcome.out
    assert "use 'credential' for Microsoft 365" in outcome.out


def test_a_connection_check_logs_in_and_sends_nothing(site, use_server):
    server = use_server("starttls", login=("bus", "secret"))
    outcome = site.ferrybus("check", "--connect")
    assert f"ok      smtp: the mail server 127.0.0.1:{server.port} takes mail from bus@" in outcome.out
    assert (server.logins, server.mails) == ([("bus", "secret")], [])
    server.answers["MAIL"] = "550 5.7.60 not as this sender"
    assert "550 5.7.60" in site.ferrybus("check", "--connect").out


@pytest.mark.parametrize(
    ("machine", "settings", "greeting"),
    [
        ("3f2a9c1b7d10", {}, "[127.0.0.1]"),
        ("localhost.localdomain", {}, "[127.0.0.1]"),
        ("my_box.example.com", {}, "[127.0.0.1]"),
        ("1.0.0.127.in-addr.arpa", {}, "[127.0.0.1]"),
        ("bus.example.com", {}, "bus.example.com"),
        ("3f2a9c1b7d10", {"helo_name": "out.example.com"}, "out.example.com"),
    ],
)
def test_the_greeting_has_a_full_name_or_an_address(
    site, use_server, monkeypatch, machine, settings, greeting
):
    server = use_server("starttls")
    site.configure(smtp=settings)
    monkeypatch.setattr(socket, "getfqdn", lambda: machine)
    site.ferrybus("check", "--connect")
    assert set(server.greetings) == {greeting}


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"tls": "none"}, "in the clear"),
        ({"user": "bus", "password": "secret"}, "Keep one way"),
        ({"oauth2": {"client_id": "app", "token_url": "http://login.example.com/token"}}, "https://"),
        ({"oauth2": {"client_id": "app", "token_url": "https://127.0.0.1:x/token"}}, "a port from 1"),
    ],
)
def test_a_token_login_that_is_unsafe_or_ambiguous_is_refused(site, gmail, changes, said):
    site.configure(smtp={"tls": "starttls", "oauth2": gmail} | changes)
    assert said in site.ferrybus("check").err
