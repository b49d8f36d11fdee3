import json

import pytest

from ferrybus.service.gateway.cutting import Cut

pytestmark = pytest.mark.anyio
CONFIG = """
smtp: {host: mail.example.com, from: bus@example.com, user: bus, password: "${SMTP_PASSWORD}"}
transfers:
  mailed:
    needs: dmz
    source: {type: file, path: in, after: delete}
    destination: {type: mail, to: audit@example.com}
  copied:
    needs: dmz
    source: {type: file, path: other, after: delete}
    destination: {type: file, path: out}
"""


@pytest.mark.parametrize("name", ["mailed", "copied"])
async def test_a_gateway_gets_the_mail_server_only_for_a_transfer_that_sends_mail(farm, monkeypatch, name):
    monkeypatch.setenv("SMTP_PASSWORD", "servers-word")
    farm.configure(CONFIG)
    (cut := Cut(farm.site.config)).add_transfer(name)
    parcel = json.dumps(cut.parcel())
    assert ("mail.example.com" in parcel, "servers-word" in parcel) == (name == "mailed",) * 2
