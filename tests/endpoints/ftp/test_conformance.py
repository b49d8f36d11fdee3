import pytest

from ferrybus.endpoints.conformance import FolderEndpointConformance
from ferrybus.endpoints.ftp import FtpEndpoint, FtpSettings
from tests.support.ftp_servers import AioftpServer, StandIn
from tests.support.vsftpd import Vsftpd


class OnServer(FolderEndpointConformance):
    seconds_per_test = 30

    @pytest.fixture
    def folder(self, tmp_path):
        return tmp_path

    @pytest.fixture
    def endpoint(self, server):
        return FtpEndpoint(FtpSettings(**server.settings))


class TestVsftpd(OnServer):
    @pytest.fixture(
        scope="class",
        params=[("explicit", {}), ("implicit", {"mode": "active"}), ("none", {"sessions": 1})],
        ids=["explicit", "implicit and active", "plain with one session"],
    )
    @classmethod
    def server(cls, request, tmp_path_factory):
        tls, settings = request.param
        with Vsftpd(tmp_path_factory.mktemp("vsftpd"), tls) as server:
            server.settings |= settings
            yield server

    @pytest.fixture
    def folder(self, server, tmp_path):
        return "relative" if server.settings["tls"] == "none" else tmp_path


class TestAioftpServer(OnServer):
    def allows_name(self, name):
        return name == name.rstrip() and "\udce4" not in name

    @pytest.fixture(scope="class")
    @classmethod
    def server(cls):
        with AioftpServer() as server:
            yield server


class TestVagueStandIn(OnServer):
    @pytest.fixture(scope="class")
    @classmethod
    def server(cls, tmp_path_factory):
        with StandIn(tmp_path_factory.mktemp("stand-in"), tls=True) as server:
            yield server
