import pytest

from ferrybus.endpoints.http.endpoint import HttpEndpoint
from ferrybus.endpoints.http.settings import HttpSettings
from ferrybus.endpoints.sending_conformance import SendingEndpointConformance


class TestBehindNginx(SendingEndpointConformance):
    @pytest.fixture(params=[{}, {"file_field": "file", "idempotent": True}], ids=["raw", "form"])
    def endpoint(self, request, api, tmp_path):
        self.inbox = api.inbox(tmp_path / "inbox", **request.param)
        settings = {key: value for key, value in self.inbox.settings.items() if key != "type"}
        return HttpEndpoint(HttpSettings.parse(settings, tmp_path))

    def received(self):
        return self.inbox.taken()
