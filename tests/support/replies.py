"""A transfer `pay` whose files wait for the replies that `status` fetches. Both are lines such as `id=A`."""

import json
import os
from datetime import timedelta

import pytest

from ferrybus.foundation import clock

NOON = 1_700_000_000


def extract(*names):
    return {"type": "extract", "values": {name: {"regex": rf"{name}=(\w[\w:-]*)"} for name in names}}


def folder(path, **more):
    return {"type": "file", "path": path} | more


def source(path, **more):
    return folder(path, after="delete", quiet_for=0, **more)


class Bank:
    def __init__(self, project, monkeypatch):
        self.project, self._ahead, self._files = project, timedelta(), 0
        now = clock.now
        monkeypatch.setattr(clock, "now", lambda: now() + self._ahead)
        self.reply = {
            "from": "status",
            "key": "id",
            "accepted_if": {"value": {"code": ["ACCP", "ACSC"]}},
            "refused_if": {"value": {"code": "RJCT"}},
            "pending_if": {"value": {"code": "PDNG"}},
            "within": "2h",
        }
        self.pay = {
            "source": source("out"),
            "steps": [extract("id")],
            "destination": folder("bank/in", if_exists="number"),
            "reply": self.reply,
        }
        self.fetch = {
            "source": source("bank/out"),
            "steps": [extract("id", "code", "reason", "made")],
            "destination": folder("erp", if_exists="number"),
        }
        self.config = {"transfers": {"pay": self.pay, "status": self.fetch}}
        for each in ("out", "bank/out", "bank/in", "erp"):
            (project / each).mkdir(parents=True)

    def save(self):
        self.project.write("ferrybus.yaml", json.dumps(self.config, indent=1))

    def __call__(self, *arguments):
        self.save()
        return self.project.ferrybus(*arguments)

    def wait(self, **period):
        self._ahead += timedelta(**period)

    def send(self, *keys, transfer="pay"):
        for key in keys:
            self._files += 1
            self.project.write(f"out/p{self._files}.txt", f"id={key}\n")
        outcome = self("run", transfer)
        assert outcome.code == 0, outcome
        return outcome

    def offer(self, text, at=None, to="bank/out"):
        """`at` is the file's time, in seconds after noon. By default each is later than the last."""
        self._files += 1
        path = self.project.write(f"{to}/r{self._files}.txt", text + "\n")
        os.utime(path, (NOON, NOON + (self._files if at is None else at)))

    def answer(self, text, at=None, transfer="status"):
        self.offer(text, at)
        outcome = self("run", transfer)
        assert outcome.code == 0, outcome
        return outcome

    def story(self, name):
        """What has been concluded about that file."""
        own = {"accepted", "refused", "overdue", "unclear", "unmatched", "settled"}
        kinds = (each["type"].removeprefix("reply.") for each in self("trace", name, "--json").json)
        return [each for each in kinds if each in own]

    def concerns(self):
        return [each for each in self("status", "--json").json if "transfer" in each]

    def standing(self):
        return sorted((each["state"], each.get("name") or each["transfer"]) for each in self.concerns())

    def id_of(self, name):
        return self("trace", name, "--json").json[0]["headers"]["pickup"]


@pytest.fixture
def bank(project, monkeypatch):
    return Bank(project, monkeypatch)
