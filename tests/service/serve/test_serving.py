"""Starting and stopping the service, its roles, and its systemd unit."""

import json
import re
import socket
import subprocess
import tempfile

import jsonschema
import pytest
from ruamel.yaml import YAML

from ferrybus.config.sections.service import ROLES, ServiceSettings
from ferrybus.service.serve.serving import AFTER_THE_DRAIN
from tests.support.project import COMMAND, REPOSITORY, config
from tests.support.service import Served, eventually

TWO_STEPS = "{tasks: {a: {type: 'mine:Wait'}, b: {type: 'mine:Say', after: {a: succeeded}}}}"
UNIT = (REPOSITORY / "deploy/ferrybus.service").read_text()


def test_sigterm_lets_tasks_finish_starts_no_more_and_stops_the_rest_after_the_drain_time(project):
    with tempfile.TemporaryDirectory() as short, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"{short}/notify")
        systemd.settimeout(60)
        text = f"service: {{drain_time: 2s}}\nroutines: {{quick: {TWO_STEPS}, slow: {TWO_STEPS}}}"
        service = Served(project, text, NOTIFY_SOCKET=f"{short}/notify")
        assert [systemd.recv(100) for _ in range(2)] == [b"READY=1", b"WATCHDOG=1"]
        service.queue("quick"), service.queue("slow")
        eventually(lambda: (project / "quick.waits").exists() and (project / "slow.waits").exists())
        service.process.terminate()
        eventually(lambda: systemd.recv(100) == b"STOPPING=1\nEXTEND_TIMEOUT_USEC=42000000")
    project.write("quick.go")
    assert service.process.wait() == 0
    assert [each.headers["routine"] for each in service.events("task.finished")] == ["quick"]
    assert not service.events("task.started", task="b") + service.events("routine.finished")
    assert project.ferrybus("worker", "list").out == "no service is running\n"
    assert project.ferrybus("run", "quick").code == 0
    assert len(service.events("task.started", routine="quick", task="a")) == 1


def test_a_second_signal_stops_at_once(project):
    service = Served(project, f"service: {{drain_time: 1h}}\nroutines: {{r: {TWO_STEPS}}}")
    service.queue("r")
    eventually((project / "r.waits").exists)
    service.process.terminate()
    assert "stopping" in service.process.stderr.readline()
    assert "stopped at once" in service.stop()


def test_a_role_that_is_off_neither_runs_nor_is_checked(project):
    text = """
    service: {roles: [scheduler, addins]}
    addins: {audit: {type: jsonl, path: audit.jsonl}}
    monitors: {m: {to: [ops@example.com]}}
    routines: {r: {schedule: {every: 1s}, tasks: {a: {type: 'mine:Say', in_core: true}}}}
    """
    service = Served(project, text, "--without", "addins", "--node", "north")
    service.wait_for("routine.finished")
    (node,) = project.ferrybus("worker", "list", "--json").json
    assert (node["name"], node["state"], node["roles"]) == ("north", "serving", ["scheduler"])
    assert not (project / "audit.jsonl").exists()
    assert all(role in project.ferrybus("serve", "--help").out for role in ROLES)


def test_only_what_the_service_starts_by_itself_needs_its_secrets(project):
    text = """
    transfers:
      t:
        source: {type: file, path: in, after: delete}
        destination: {type: ftp, host: 127.0.0.1, user: u, password: "${NOT_SET_HERE}", path: /}
    """
    Served(project, text).stop()
    project.write("ferrybus.yaml", text + "    schedule: {every: 1h}")
    refused = project.start("serve")
    assert (refused.wait(), "NOT_SET_HERE" in refused.stderr.read()) == (2, True)


def test_a_renamed_scheduled_transfer_is_refused_at_the_start(project):
    project.configure(after="keep")
    project.write("in/a.txt")
    assert project.ferrybus("run", "t").code == 0
    project.write("ferrybus.yaml", config(name="renamed", after="keep", extra="schedule: {every: 1h}"))
    refused = project.start("serve")
    assert (refused.wait(), "add 'id: t'" in refused.stderr.read()) == (2, True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("service: {memory_limit: 512}", "128MB or more"),
        ("service: {roles: [schedular]}", "scheduler"),
        ("service: {drain_time: 60}", "a number and a unit"),
        ("service: yes", "must be a mapping"),
        ("include: other.yaml", "'housekeeping' belongs in the main file"),
    ],
)
def test_a_mistake_in_the_limits_is_named(project, text, message):
    project.write("other.yaml", "housekeeping: {log: {errors: 40d}}")
    assert message in project.mistake(text)


def test_the_schema_knows_routines_schedules_and_limits(project):
    text = config(extra='schedule: [{at: "06:30", except: bank}]\nexpect: {by: "07:00"}') + (
        "calendars: {bank: {country: FI}}\nservice: {memory_limit: 1GiB, roles: [scheduler]}\n"
        "housekeeping: {log: {errors: 40d, schedule: {every: 6h}}}\n"
        "routines: {r: {schedule: {cron: '0 2 * * *'}, tasks: {a: {type: transfer, transfer: t}, "
        "b: {type: shell, command: [ls], after: {a: failed}, retries: 2}}}}\n"
    )
    project.load(text)
    schema = jsonschema.Draft202012Validator(json.loads(project.ferrybus("schema").out))
    assert [each.message for each in schema.iter_errors(YAML().load(text))] == []
    for key in ("except", "by", "country", "memory_limit", "errors", "cron", "retries"):
        assert not schema.is_valid(YAML().load(text.replace(f"{key}:", "wrong:"))), key


def test_the_unit_is_valid_hardened_and_outwaits_the_drain(tmp_path):
    unit = tmp_path / "ferrybus.service"
    unit.write_text(UNIT.replace("/opt/ferrybus/bin/ferrybus", COMMAND))
    for check in (["verify"], ["security", "--offline=true", "--threshold=20"]):
        result = subprocess.run(["systemd-analyze", *check, unit], capture_output=True, text=True)
        assert (result.returncode, "ferrybus" in result.stderr) == (0, False), result.stdout + result.stderr
    assert int(re.search(r"TimeoutStopSec=(\d+)", UNIT)[1]) > ServiceSettings().drain_time + AFTER_THE_DRAIN
