import pytest

from ferrybus.monitor import outbox
from ferrybus.monitor.notices import Notice
from ferrybus.service.editing.document import parse
from ferrybus.service.editing.forms import describe_keys
from ferrybus.service.editing.hiding import SecretKeys, starred
from tests.support.console import open_console
from tests.support.project import config, project  # noqa: F401


@pytest.mark.anyio
async def test_the_console_shows_a_waiting_notice_but_no_url(project):  # noqa: F811
    project.write(
        "ferrybus.yaml", "monitors: {ops: {notify: ['json://chat.invalid/hooks/Xy12Zq']}}\n" + config()
    )
    async with open_console(project) as site:
        channels = list(site.config.monitors["ops"].settings.channels)
        notice = Notice("t is failing", "error", [])
        await site.log.append(
            await outbox.prepare_notices(site.storage.content, "monitor/ops", notice, channels)
        )
        client = await site.client()
        assert channels[0] in (await client.get("/system")).text
        for path in (
            "/system",
            "/api/system",
            "/configuration/monitors/ops",
            "/api/configuration/monitors/ops",
        ):
            answer = await client.get(path)
            assert answer.status_code == 200
            assert "Xy12Zq" not in answer.text


@pytest.mark.parametrize(
    "line",
    [
        "notify: URL",
        "notfy: URL",
        "# notify: [URL]",
        "# heartbeat: URL",
        "notify:\n      # - 'URL'\n      - ${NEW}",
    ],
)
def test_a_url_is_hidden_wherever_a_password_would_be(line):
    text = f"monitors:\n  ops:\n    to: a@example.com\n    {line}\n".replace(
        "URL", "https://chat.invalid/Xy12Zq"
    )
    shown = starred(parse(text), SecretKeys.of(describe_keys([]), {}))
    assert "Xy12Zq" not in shown
    assert "a@example.com" in shown
