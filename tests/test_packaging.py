"""Installs use no network: the dependencies are those of the running environment."""

import os
import subprocess
import sys
import zipfile

import pytest

from tests.support.project import REPOSITORY
from tests.support.servers import require_program


def pip(*arguments):
    offline = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", *arguments, *offline, "--no-cache-dir"], check=True)


def assert_demo_runs(requirement, tmp_path):
    site, scratch = tmp_path / "site", tmp_path / "scratch"
    scratch.mkdir()
    pip("install", "--no-compile", "--target", site, requirement)

    def output(*command):
        environment = os.environ | {"PYTHONPATH": str(site), "TMPDIR": str(scratch)}
        return subprocess.check_output(command, cwd=scratch, env=environment, text=True)

    assert output(sys.executable, "-c", "import ferrybus; print(ferrybus.__file__)").startswith(str(site))
    assert "orders: 1 delivered" in output(site / "bin/ferrybus", "demo")
    assert list(scratch.iterdir()) == []


def test_the_wheel_holds_only_the_package_and_runs_the_demo(tmp_path):
    pip("wheel", "--wheel-dir", tmp_path, REPOSITORY)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {"ferrybus/py.typed", "ferrybus/cli/starter.yaml"} <= set(names)
    assert all(name.startswith(("ferrybus/", "ferrybus-")) for name in names)
    assert_demo_runs(wheel, tmp_path)


@pytest.mark.slow
def test_an_install_from_a_git_url_runs_the_demo(tmp_path):
    if not (REPOSITORY / ".git").exists():
        pytest.skip("this is not a git checkout")
    require_program("git", "git")
    # Older versions of pip want a host in the URL.
    url = REPOSITORY.as_uri().replace("file://", "file://localhost")
    assert_demo_runs(f"ferrybus[all] @ git+{url}", tmp_path)
