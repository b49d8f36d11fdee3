import json
import shutil

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from tests.support import project as support

project = support.project  # the fixture


@pytest.fixture(autouse=True)
def _example(project, monkeypatch):
    shutil.copytree(support.REPOSITORY / "examples/many-feeds", project.folder, dirs_exist_ok=True)
    monkeypatch.setenv("QUIET_FOR", "0")


def test_a_feed_runs_in_the_test_environment(project):
    assert "valid in the environment test: 300 transfers" in project.ferrybus("check", "--env", "test").out
    assert project.ferrybus("run", "orders-01").code == 2
    assert project.ferrybus("run", "orders-01", "--env", "test").code == 0
    (order, _) = json.loads(project.files("sandbox/erp")["in/orders-01/orders.json"])
    assert order == {"article": "00417", "quantity": "12"}


@pytest.mark.slow
def test_every_feed_is_checked_and_tested_without_secrets(project):
    assert project.ferrybus("check", "--no-secrets", "--env", "live").code == 0
    assert project.ferrybus("test", "--env", "live").out.endswith("360 passed, 0 failed\n")
    assert not list(project.folder.glob(".ferrybus*"))


@pytest.mark.slow
def test_its_files_fit_the_schema(project):
    schema = Draft202012Validator(project.ferrybus("schema", "--json").json[0])
    for path in project.folder.rglob("*.yaml"):
        schema.validate(YAML(typ="safe").load(path))
