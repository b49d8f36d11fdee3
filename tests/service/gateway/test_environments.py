import asyncio

import pytest

pytestmark = pytest.mark.anyio
CONFIG = """
templates:
  feed:
    needs: dmz
    source: {type: file, path: in, after: delete, quiet_for: 0}
    steps: [{type: command, command: [sh, -c, "cat; echo $FERRYBUS_ENV"]}]
    destination: {type: file, path: live}
transfers:
  inbound: {like: feed}
environments:
  live:
  test: {templates: {feed: {destination: {path: test}}}}
"""


@pytest.fixture
def project(project, monkeypatch):
    monkeypatch.setenv("FERRYBUS_ENV", "test")
    monkeypatch.setattr(project, "configure", lambda: project.write("ferrybus.yaml", CONFIG))
    return project


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [[], ["--env", "live"]], ids=["none", "another"])
async def test_a_gateway_works_in_its_servers_environment_or_not_at_all(farm, arguments):
    (farm.dmz / "in/a").write_text("from ")
    farm.gateway((await farm.token())[1], *arguments)
    result = await asyncio.wait_for(farm.perform("inbound"), 60)
    if arguments:
        assert "started for the environment 'live'" in result.message
        assert (farm.dmz / "in/a").exists()
    else:
        assert (farm.dmz / "test/a").read_text() == "from test\n"
