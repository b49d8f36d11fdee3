"""`check --no-secrets`, on a machine that has nothing but the configuration."""

import shutil

import pytest

from ferrybus.foundation.vault import Vault
from tests.support import project as support
from tests.support.project import REPOSITORY

project = support.project  # the fixture
WHOLE = """\
state: ${STATE}
log: postgresql://bus:${LOG_PASSWORD}@${LOG_HOST}/bus
smtp: {host: "${SMTP_HOST}", port: "${SMTP_PORT}", tls: "${SMTP_TLS}", from: "${SENDER}", ca_file: /absent/ca.pem}
console: {tls: {certificate: tls/cert.pem, key: tls/key.pem}}
monitors: {ops: {to: "${OPS}"}}
connections:
  bank: {type: sftp, host: "${HOST}", port: "${PORT}", user: u, key_file: keys/id, host_key: "${HOST_KEY}"}
  host: {type: ftp, host: "${FTP}", user: u, password: "${file:/absent/password}", timeout: "${SECONDS}s"}
transfers:
  a:
    source: {type: file, path: "${ROOT}/a", after: delete, subfolders: "${DEEP}"}
    steps:
      - {type: approve, approvers: 2}
      - {type: command, command: [/absent/convert], env: {KEY: "${KEY}"}}
      - {type: pgp_encrypt, recipients: keys/bank.asc, sign_key_file: keys/own.key, passphrase: "${PHRASE}"}
    destination: {connection: bank, path: "${TO}/%Date%"}
    schedule: {every: "${EVERY}"}
  b:
    source: {type: file, path: "${ROOT}/b", after: delete}
    steps: [{type: split, format: lines, records: "${RECORDS}"}]
    destination: {connection: host}
"""
API = '{type: http, url: "${URL}", %s}'


def test_nothing_is_needed_and_nothing_is_written(project):
    project.write("ferrybus.yaml", WHOLE)
    outcome = project.ferrybus("check", "--no-secrets")
    assert (outcome.code, outcome.err) == (0, "")
    unchecked = [line.split(": ")[2] for line in outcome.out.splitlines() if ": not checked: " in line]
    assert unchecked == ["ca_file", "tls", "key_file", "command", "recipients"]
    assert project.names(".") == ["ferrybus.yaml"]
    assert project.ferrybus("check").code == 2
    assert project.ferrybus("run", "b").code == 2


@pytest.mark.parametrize(
    ("old", "new", "mistake"),
    [
        ("%Date%", "%Dat%", "16: path: %Dat% is not a macro"),
        ("${ROOT}/b", "${ROOT}/a", "would both take"),
        ("user: u, key_file", "usr: u, key_file", "7: 'usr' is not a setting"),
        ("timeout:", "active_ports: 1-2, timeout:", "8: active_ports"),
        ("${SECONDS}s", "${SECONDS} fortnights", "8: timeout: write a number and a unit"),
        ("${PHRASE}", "${PHRASE", "this is not a reference"),
        ("${PHRASE}", "{ECP:never-set}", "has no value of this name"),
        ("${file:/absent/password}", "${file:${DIR}/password}", "references do not nest"),
        ("/absent/convert", "./convert", "14: command: there is no program"),
        ("approve, approvers: 2", "xslt, stylesheet: typo.xsl", "13: stylesheet"),
        ("connection: host", 'connection: "${WHICH}"', "WHICH is not set"),
        ("state: ${STATE}", "include: ${MORE}", "needs a value or a default"),
        ("/absent/convert", './convert, "${MODE}"', "14: command: there is no program"),
        ("keys/bank.asc", "bnak.asc", "15: recipients: cannot read the key"),
        ("{connection: host}", API % 'headers: {X A: "${A}"}', "a header's name"),
        ("{connection: host}", API % 'user: u, password: "${A}", token: "${B}"', "Remove one of them"),
        ('{every: "${EVERY}"}', '{every: "${EVERY}", at: "25:00"}', "17: at:"),
    ],
)
def test_all_else_is_still_checked(project, old, new, mistake):
    project.write("ferrybus.yaml", WHOLE.replace(old, new))
    outcome = project.ferrybus("check", "--no-secrets")
    assert (outcome.code, mistake in outcome.err) == (2, True), outcome


def test_a_rule_that_only_some_values_keep_is_named(project):
    api = '{type: http, url: "http://${API}/in", token: "${TOKEN}"}'
    project.write("ferrybus.yaml", WHOLE.replace("{connection: host}", api))
    outcome = project.ferrybus("check", "--no-secrets")
    assert (outcome.code, outcome.out.count("not checked: url: over http://")) == (0, 1), outcome


def test_an_encrypted_value_needs_no_private_key(project):
    vault = Vault(project.folder, project / "state")
    vault.create_keys()
    vault.put("phrase", "secret")
    shutil.rmtree(project / "state")
    project.write("ferrybus.yaml", WHOLE.replace("${PHRASE}", "{ECP:phrase}"))
    assert project.ferrybus("check", "--no-secrets").code == 0


def test_it_cannot_connect(project):
    project.configure()
    assert project.ferrybus("check", "--no-secrets", "--connect").code == 2


@pytest.mark.parametrize("example", ["sepa-payments", "mainframe-ebcdic", "supplier-orders"])
def test_an_example_with_partners(project, example):
    outcome = project.ferrybus(
        "check", "--no-secrets", "-c", REPOSITORY / "examples" / example / "ferrybus.yaml"
    )
    assert outcome.code == 0, outcome
