"""A payments transfer that needs approval, and its approvers."""

import io
from unittest import mock

import pytest
import yaml
from argon2 import PasswordHasher

from ferrybus.service.accounts import passwords

PASSWORD = "correct horse battery"
ABOVE_LIMIT = {"xpath": "//GrpHdr/CtrlSum > 100000"}
EXTRACT = {"type": "extract", "values": {"message": {"xpath": "//MsgId"}, "total": {"xpath": "//CtrlSum"}}}


def payment(total="250000.00", message="M1"):
    return (
        '<Document xmlns="urn:iso:std:iso:20022:tech:xsd:pain.001.001.09">'
        f"<GrpHdr><MsgId>{message}</MsgId><CtrlSum>{total}</CtrlSum></GrpHdr></Document>"
    ).encode()


def approve_step(**settings):
    return {"type": "approve", "when": ABOVE_LIMIT, "approvers": 2} | settings


class Treasury:
    def __init__(self, project):
        self.project = project
        (project / "in").mkdir()
        self.configure()
        for name in ("dana", "sam", "kim"):
            self.add_user(name)

    def configure(self, *steps, source=None, top=None, **settings):
        transfer = {
            "group": "treasury",
            "source": {"type": "file", "path": "in", "after": "delete", "quiet_for": 0} | (source or {}),
            "steps": list(steps) or [EXTRACT, approve_step()],
        } | ({} if "routes" in settings else {"destination": {"type": "file", "path": "out"}})
        teams = {"finance": {"groups": ["treasury"]}, "shops": {"groups": ["retail"]}}
        retail = {
            "group": "retail",
            "source": {"type": "file", "path": "prices", "after": "delete"},
            "destination": {"type": "file", "path": "shops"},
        }
        whole = {"transfers": {"pay": transfer | settings, "prices": retail}, "teams": teams} | (top or {})
        self.project.write("ferrybus.yaml", yaml.safe_dump(whole))

    def command(self, *arguments, typed=PASSWORD):
        with mock.patch("sys.stdin", io.TextIOWrapper(io.BytesIO(f"{typed}\n".encode()))):
            return self.project.ferrybus(*arguments)

    def must(self, *arguments):
        outcome = self.command(*arguments)
        assert outcome.code == 0, outcome
        return outcome

    def add_user(self, name, *options, role="operator"):
        self.must("user", "add", name, "--role", role, *options)

    def put(self, content=None, name="p.xml"):
        return self.project.write(f"in/{name}", payment() if content is None else content)

    def run(self):
        outcome = self.command("run", "pay", "--json")
        assert outcome.json, outcome.err
        return outcome.json[-1]

    def hold(self, content=None, name="p.xml"):
        self.put(content, name)
        (id,) = [each["id"] for each in self.run()["awaiting_approval"] if each["source_name"] == name]
        return id

    def approve(self, id, *users):
        for user in users or ("dana", "sam"):
            self.must("approve", id, "--user", user)

    def status(self):
        return [each for each in self.command("status", "--json").json if each.get("id")]

    def sent(self, folder="out"):
        """After one more run."""
        self.run()
        assert self.command("verify").code == 0
        return {name: each for name, each in self.project.files(folder).items() if not name.startswith(".")}


@pytest.fixture
def treasury(project, monkeypatch):
    monkeypatch.setattr(passwords, "HASHER", PasswordHasher(time_cost=1, memory_cost=8, parallelism=1))
    return Treasury(project)
