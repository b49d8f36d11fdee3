"""`environments`: choosing one, laying it over the rest, and keeping it off another's systems and state."""

import re
import shutil

import pytest

from ferrybus.config.loading import read_config
from ferrybus.foundation.environment import in_environment
from tests.support.postgres_log import empty_log
from tests.support.service import Served

TEXT = """\
connections:
  erp: {type: file, path: live/in}
  bank: {type: file, path: live/out}
templates:
  feed:
    retain: 90d
    source: {connection: erp, after: delete, quiet_for: 0}
    destination: {connection: bank}
transfers:
  pay: {like: feed}
environments:
  live: {}
  test:
    state: test-state
    connections:
      erp: {path: test/in}
      bank: {path: test/out}
"""
ONE_STATE = TEXT.replace("    state: test-state\n", "")
PLAIN = TEXT.partition("environments:")[0]


@pytest.fixture
def both(project):
    project.write("ferrybus.yaml", TEXT)
    project.write("live/in/real")
    project.write("test/in/trial")
    return project


def load(project, text, name="test"):
    with in_environment(name):
        return project.load(text)


def mistakes(project, text, name="test"):
    with in_environment(name):
        return project.mistakes(text)


def assert_refused(project, words, *arguments):
    before = project.files("live") | project.files("test")
    for command in (
        ["run", "pay"],
        ["status"],
        ["check"],
        ["pause", "pay"],
        ["backup"],
        ["events"],
        ["log", "a trial"],
        ["serve"],
    ):
        outcome = project.ferrybus(*command, *arguments)
        assert (outcome.code, words in outcome.err) == (2, True), (command, outcome)
    assert project.files("live") | project.files("test") == before


def test_the_flag_comes_before_the_variable(both, monkeypatch):
    monkeypatch.setenv("FERRYBUS_ENV", "live")
    assert both.ferrybus("run", "pay", "--env", "test").code == 0
    assert (both.names("test/out"), both.names("live/in")) == (["trial"], ["real"])
    assert both.ferrybus("run", "pay", "--env", "").code == 2
    assert both.ferrybus("run", "pay").code == 0
    assert both.names("live/out") == ["real"]


def test_one_that_exists_must_be_named(both):
    assert_refused(both, "Name one with --env or $FERRYBUS_ENV: live, test")
    assert_refused(both, "Did you mean 'test'?", "--env", "tset")
    both.write("ferrybus.yaml", PLAIN)
    assert_refused(both, "has no environment 'test'", "--env", "test")


def test_an_environment_changes_a_template_below_its_transfers_and_a_transfer_above_all(project):
    text = TEXT.replace("transfers:", "transfers:\n  own: {like: feed, retain: 5d, source: {path: a}}")
    text = text.replace("transfers:", "transfers:\n  bare: {like: feed, source: {path: b}}")
    text = text.replace("pay: {like: feed}", "pay: {like: feed, source: {path: c}}\n  gone: {like: feed}")
    text += "    templates: {feed: {retain: 1d}}\n    transfers: {bare: {retain: null}, gone: null}\n"
    found = {name: each.settings.retain for name, each in load(project, text).transfers.items()}
    assert found == {"pay": 86400, "own": 5 * 86400, "bare": False}


def test_an_included_file_adds_to_an_environment_of_the_main_file(project):
    project.write("more.yaml", "environments: {test: {transfers: {pay: {retain: 2d}}}}")
    assert load(project, f"include: more.yaml\n{TEXT}").transfers["pay"].settings.retain == 2 * 86400
    project.write("more.yaml", "environments:\n  tset: {}\n  test: {state: x}")
    first, second = mistakes(project, None)
    assert first == "more.yaml:2: the main file has no environment 'tset'. Did you mean 'test'?"
    assert second.startswith("more.yaml:3: 'state' belongs in the main file")
    project.write("more.yaml", "environments: {test: {connections: {bank: {path: x}}}}")
    assert mistakes(project, None)[0].endswith("at ferrybus.yaml:18. Put both in one place.")


def test_mail_and_single_settings_follow_the_same_rule(project):
    text = "smtp: {host: mail.example, from: a@example.com}\nmonitors: {ops: {to: b@example.com}}\n" + TEXT
    config = load(
        project, text + "    smtp: {port: 2525}\n    monitors: {ops: null}\n    service: {tasks_at_once: 3}"
    )
    assert (config.smtp.settings.host, config.smtp.settings.port) == ("mail.example", 2525)
    assert (config.monitors, config.service.tasks_at_once) == ({}, 3)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            "      bnak: {type: file, path: x}",
            "there is no connection 'bnak' to change. Did you mean 'bank'?",
        ),
        ("    transfers: {py: {retain: 1d}}", "there is no transfer 'py' to change. Did you mean 'pay'?"),
        ("    transfers: {pay: {retian: null}}", "'retian' has no value"),
        ("    transfers: {pay: {parallel: x}}", "parallel:"),
        ("    lgo: postgresql://test/bus", "'lgo' is not a setting here. Did you mean 'log'?"),
        ("    include: test.yaml", "every environment reads the same files"),
        ("    shares: bnak", "shares: nothing is called 'bnak'. Did you mean 'bank'?"),
    ],
)
def test_a_slip_in_an_environment_is_a_mistake_at_its_line(project, line, expected):
    (found,) = mistakes(project, TEXT + line)
    assert found.startswith(f"ferrybus.yaml:18: {expected}")


def test_a_misspelt_route_is_not_added_beside_the_live_one(project):
    text = TEXT.replace(
        "destination: {connection: bank}", "routes: {main: {destination: {connection: bank}}}"
    )
    (found,) = mistakes(
        project, text + "    transfers: {pay: {routes: {mian: {destination: {connection: bank, path: t}}}}}"
    )
    assert "no route 'mian' to change. Did you mean 'main'?" in found


@pytest.mark.parametrize("override", ["", "      bank: {timeout: 5s, password: other}\n"])
def test_a_forgotten_connection_is_refused_until_it_is_shared(project, override):
    text = TEXT.replace(
        "{type: file, path: live/out}", "{type: ftp, host: bank.example, user: u, password: p}"
    )
    text = text.replace("      bank: {path: test/out}\n", override)
    (found,) = mistakes(project, text)
    assert found.startswith("ferrybus.yaml:3: the connection 'bank' leads to the same place")
    assert load(project, text + "    shares: bank", "live").transfers
    assert load(project, text + "    transfers: {pay: {destination: {path: test}}}").transfers


@pytest.mark.parametrize("off", ["{enabled: false}", "null"])
def test_a_feed_on_trial_cannot_use_its_live_address(project, off):
    text = TEXT.replace("      bank: {path: test/out}\n", "").replace(
        "live: {}", f"live: {{transfers: {{pay: {off}}}}}"
    )
    assert "'bank' leads to the same place" in mistakes(project, text)[0]


def test_what_has_no_test_system_is_removed_with_its_connection(project):
    text = TEXT.replace("bank: {path: test/out}", "bank: null") + "    transfers: {pay: null}"
    assert (list(load(project, text, "live").transfers), load(project, text).transfers) == (["pay"], {})


@pytest.mark.parametrize(
    ("source", "text", "is_refused"),
    [
        ("path: /srv/in, after: delete", ONE_STATE, True),
        ("path: '${ROOT:-/srv}/in', after: delete", ONE_STATE, True),
        ("path: in, after: delete", TEXT, True),
        ("path: ../in, after: delete", ONE_STATE, True),
        ("path: ~/in, after: delete", ONE_STATE, True),
        ("path: '${FERRYBUS_ENV}', files: [/srv/in/a], after: delete", TEXT, True),
        ("path: in, after: delete", ONE_STATE, False),  # with one state, each needs a checkout of its own
        ("path: '${FERRYBUS_ENV}/in', after: delete", TEXT, False),
        ("path: '${FERRYBUS_ENV}/in', after: {move_to: done}", TEXT, True),
    ],
    ids=["absolute", "default", "relative", "beside", "home", "files", "one state", "by name", "archive"],
)
def test_a_forgotten_source_folder_is_refused(project, source, text, is_refused):
    text = text.replace("connection: erp, after: delete", f"type: file, {source}")
    if is_refused:
        (found,) = mistakes(project, text)
        assert found.startswith(
            "ferrybus.yaml:7: 'pay' leads to the same place in the environments 'test' and"
        )
    else:
        assert load(project, text).transfers


@pytest.mark.parametrize(
    "part",
    [
        "routines: {r: {tasks: {q: {type: sql, database: 'postgresql://db.example/erp', sql: select 1}}}}",
        "inputs: {k: {type: kafka, url: 'kafka://broker.example/events'}}",
        "mailboxes: {accounts: {north: {in: /srv/north}}}",
        "addins: {w: {type: webhook, url: 'https://hooks.example/x'}}",
        "monitors: {ops: {to: on-call@example.com}}",
        "monitors: {ops: {notify: ['json://chat.example/x']}}",
        "monitors: {ops: {heartbeat: 'https://watch.example/x'}}",
        "housekeeping: {backup: {path: /srv/backups}}",
        "audit: {checkpoints: {path: /srv/checkpoints}}",
        "log: postgresql://db.example/bus",
    ],
)
def test_not_only_transfers_have_places(project, part):
    assert re.search(r"yaml:1: '\w+' leads to the same place", str(shared(project, f"{part}\n{TEXT}")))


def shared(project, text, name="test"):
    with in_environment(name):
        read_config(project.write("ferrybus.yaml", text), problems := [])
    return [str(each) for each in problems if "same place" in each.message]


@pytest.mark.parametrize(
    ("live", "test", "is_refused"),
    [
        ("type: sftp, host: bank.example", "host: Bank.Example., port: 22", True),
        ("type: sftp, host: bank.example", "port: 2222", False),
        ("type: http, url: 'https://bank.example/in'", "url: 'https://BANK.example:443/in/'", True),
        ("type: http, url: 'https://u:a@bank.example/in'", "url: 'https://u:${B}@bank.example/in'", True),
        ("type: servicebus, queue: q, connection_string: '{ECP:bus}'", "timeout: 5s", False),
        ("type: mail, to: [a@bank.example, b@bank.example]", "to: B@bank.example", True),
        ("type: mail, to: a@bank.example", "smtp: {host: relay.example}", True),
        ("type: mail, to: a@bank.example", "to: a@acme.example", False),
        ("type: file, path: live/out", "path: link", True),
    ],
)
def test_a_place_is_known_by_other_spellings(project, live, test, is_refused):
    (project / "link").symlink_to("live/out")
    text = TEXT.replace("type: file, path: live/out", live).replace("path: test/out", test)
    assert bool(shared(project, text)) == is_refused


@pytest.mark.parametrize(("old", "new"), [("test/out", "live/in/test"), ("test/in", "live")])
def test_a_source_with_subfolders_has_all_that_is_below_it(project, old, new):
    text = TEXT.replace(old, new)
    assert not shared(project, text)
    assert shared(project, text.replace("after: delete", "after: delete, subfolders: true"))


def test_a_test_monitor_does_not_alert_the_live_owners(project):
    text = "monitors: {own: {to_owners: true}}\n" + TEXT.replace("retain: 90d", "owner: a@example.com")
    assert "'own' leads to the same place" in shared(project, text)[0]
    assert not shared(project, text + "    templates: {feed: {owner: tester@example.com}}")


@pytest.mark.parametrize(
    "text",
    [
        TEXT.replace("      bank: {path: test/out}\n", ""),
        TEXT.replace("test/out", "new").replace("live: {}", "live: {connections: {bank: {path: new}}}"),
        TEXT + "    conections: {}",
    ],
    ids=["forgotten", "pasted", "misspelt"],
)
def test_a_mistake_in_test_does_not_stop_live(both, text):
    both.write("ferrybus.yaml", text)
    assert both.ferrybus("run", "pay", "--env", "test").code == 2
    assert both.ferrybus("run", "pay", "--env", "live").code == 0
    assert both.names("live/in") == []
    checked = both.ferrybus("check", "--env", "live")
    assert (checked.code, "warning: environment test: ferrybus.yaml:" in checked.err) == (0, True)


def test_live_stops_if_it_may_be_the_one_that_forgot(project):
    text = TEXT.replace("      bank: {path: test/out}\n", "")
    assert shared(project, text.replace("live: {}", "live: {connections: {erp: {path: own}}}"), "live")
    assert shared(project, text.replace("live: {}", "north: {}"), "north")


@pytest.mark.parametrize("name", ["live", "test"])
def test_null_may_remove_what_a_template_has_only_in_another_environment(project, name):
    text = TEXT.replace("pay: {like: feed}", "pay: {like: feed, retain: null, duplicates: null}")
    config = load(project, text + "    templates: {feed: {retain: null, duplicates: 1d}}", name)
    settings = config.transfers["pay"].settings
    assert (settings.retain, settings.duplicates) == (False, None)


def test_a_copied_state_refuses_another_environment(both):
    assert both.ferrybus("run", "pay", "--env", "live").code == 0
    shutil.copytree(both / ".ferrybus", both / "test-state")
    assert_refused(both, "belongs to the environment 'live'", "--env", "test")
    for more in ([], ["--former-env", "live"]):
        assert both.ferrybus("adopt-state", "--env", "test", *more).code == 2
    both.write("ferrybus.yaml", PLAIN)
    assert_refused(both, "belongs to the environment 'live'")


def test_an_existing_state_adopts_an_environment_and_follows_its_new_name(both):
    both.write("ferrybus.yaml", PLAIN.replace("after: delete", "after: keep"))
    assert both.ferrybus("run", "pay").code == 0
    (both / "live/out/real").unlink()
    both.write("ferrybus.yaml", text := TEXT.replace("after: delete", "after: keep"))
    assert_refused(both, "ferrybus adopt-state --env live", "--env", "live")
    assert both.ferrybus("adopt-state", "--env", "live").code == 0
    assert both.ferrybus("run", "pay", "--env", "live").code == 0
    both.write("ferrybus.yaml", text.replace("  live: {}", "  prod:"))
    assert both.ferrybus("adopt-state", "--env", "prod").code == 2
    assert both.ferrybus("adopt-state", "--env", "prod", "--former-env", "live").code == 0
    assert both.ferrybus("run", "pay", "--env", "prod").code == 0
    assert both.names("live/out") == []


def test_only_the_environment_that_names_its_sources_adopts_an_existing_state(both):
    both.write("ferrybus.yaml", PLAIN)
    assert both.ferrybus("run", "pay").code == 0
    both.write("ferrybus.yaml", ONE_STATE.replace("live: {}", "north: {}"))
    assert "another system's state" in both.ferrybus("adopt-state", "--env", "test").err
    assert both.ferrybus("adopt-state", "--env", "north").code == 0


def test_an_event_from_a_shell_claims_a_new_log(both):
    assert both.ferrybus("log", "first", "--env", "live").code == 0
    assert "first" in both.ferrybus("events", "--env", "live").out


def test_live_can_take_back_a_state_that_test_was_first_to_use(both):
    both.write("ferrybus.yaml", ONE_STATE)
    assert both.ferrybus("pause", "pay", "--env", "test").code == 0
    assert both.ferrybus("adopt-state", "--env", "live").code == 2
    assert both.ferrybus("adopt-state", "--env", "live", "--former-env", "test").code == 0
    assert both.ferrybus("status", "--env", "test").code == 2


def test_a_backup_stays_with_its_environment(both):
    assert both.ferrybus("run", "pay", "--env", "live").code == 0
    path = both.ferrybus("backup", "--env", "live", "--json").json[0]["path"]
    assert (
        "belongs to the environment 'live'"
        in both.ferrybus("restore", path, "--to", "r", "--env", "test").err
    )
    assert both.ferrybus("restore", path, "--to", "r").code == 0
    both.write("r/ferrybus.yaml", ONE_STATE)
    assert both.ferrybus("status", "-c", "r/ferrybus.yaml", "--env", "test").code == 2


@pytest.mark.slow
def test_a_copied_state_cannot_use_the_live_postgresql(both):
    both.write("ferrybus.yaml", f"log: {empty_log()}\n{TEXT}    shares: log")
    both.write("live/out/real", "in the way")
    assert both.ferrybus("run", "pay", "--env", "live").code == 1
    shutil.copytree(both / ".ferrybus", both / "test-state")
    assert_refused(both, "belongs to the environment 'live'", "--env", "test")
    shutil.rmtree(both / "test-state")
    assert_refused(both, "belongs to the environment 'live'", "--env", "test")


@pytest.mark.slow
def test_nodes_of_one_environment_share_a_log_that_another_cannot_join(both):
    url = both.write("url", empty_log())
    text = f"log: '${{file:{url}}}'\ncontent: store\n{ONE_STATE}".replace(
        "connections:", f"connections:\n  store: {{type: file, path: {both / 'store'}}}", 1
    )
    (both / "store").mkdir()
    both.write("ferrybus.yaml", text)
    both.write("second/ferrybus.yaml", text)
    second = ("-c", "second/ferrybus.yaml", "--env")
    assert both.ferrybus("run", "pay", "--env", "live").code == 0
    assert "belongs to the environment 'live'" in both.ferrybus("serve", *second, "test").err
    assert both.ferrybus("pause", "pay", *second, "live").code == 0
    assert "paused" in both.ferrybus("run", "pay", "--env", "live").err


@pytest.mark.slow
def test_another_environment_cannot_move_the_log(both):
    both.write("ferrybus.yaml", ONE_STATE)
    assert both.ferrybus("run", "pay", "--env", "live").code == 0
    both.write("ferrybus.yaml", f"{ONE_STATE}    log: {empty_log()}\n")
    assert "belongs to the environment 'live'" in both.ferrybus("move-log", "--env", "test").err
    assert both.ferrybus("status", "--env", "live").code == 0


@pytest.mark.slow
def test_each_environment_has_its_own_encrypted_values_and_key(both):
    both.write("ferrybus.yaml", ONE_STATE)
    for name in ("live", "test"):
        assert both.ferrybus("secret", "init", "--env", name).code == 0
    assert both.names("encrypted") == ["@live", "@test"]
    assert both.ferrybus("secret", "prune", "--env", "test").code == 0
    assert len(both.names(".ferrybus/keys")) == 2


@pytest.mark.slow
def test_the_environment_reaches_workers_their_children_and_a_reload(both):
    tasks = "t: {type: transfer, transfer: pay}, s: {type: shell, script: 'echo $FERRYBUS_ENV >seen'}"
    routine = f"routines: {{r: {{tasks: {{{tasks}}}}}}}\n"
    served = Served(both, routine + ONE_STATE, "--env", "test", FERRYBUS_ENV="live")
    with in_environment("test"):
        both.write("ferrybus.yaml", routine + ONE_STATE.replace("test/out", "test/new"))
        served.wait_for("config.loaded", 2)
        served.queue("r")
        served.wait_for("routine.finished")
    served.stop()
    assert (both.names("test/new"), both.names("live/in")) == (["trial"], ["real"])
    assert (both / "seen").read_text() == "test\n"


def test_explain_names_each_values_line_and_layer_and_no_secret(project, monkeypatch):
    monkeypatch.setenv("BANK_USER", "from-the-variable")
    login = "{type: ftp, host: bank.example, user: '${BANK_USER}', password: hunter2}"
    text = TEXT.replace("{type: file, path: live/out}", login).replace(
        "{path: test/out}", "{host: t, account: hunter3}"
    )
    project.write(
        "ferrybus.yaml", text + "    templates: {feed: {steps: [{type: pgp_decrypt, passphrase: hunter4}]}}"
    )
    shown, facts = (project.ferrybus("explain", "pay", "--env", "test", *more) for more in ([], ["--json"]))
    lines = [" ".join(each.split()) for each in shown.out.splitlines()]
    assert lines[:3] == ["transfers:", "pay:", "retain: 90d # ferrybus.yaml:6, template feed"]
    assert "host: t # ferrybus.yaml:17, environment test" in lines
    assert "user: '${BANK_USER}' # ferrybus.yaml:3" in lines
    steps = next(each for each in facts.json if each["keys"] == ["steps"])
    assert (steps["line"], steps["template"], steps["environment"]) == (18, "feed", "test")
    assert not any(word in str((shown, facts)) for word in ("hunter", "from-the-variable"))
