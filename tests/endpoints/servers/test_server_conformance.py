import pytest

from ferrybus.endpoints.conformance import FolderEndpointConformance
from ferrybus.endpoints.ftp import FtpEndpoint, FtpSettings
from ferrybus.endpoints.sftp import SftpEndpoint, SftpSettings
from ferrybus.endpoints.sftp_paramiko import ParamikoEndpoint, ParamikoSettings
from tests.support import daemons


class OnServer(FolderEndpointConformance):
    @pytest.fixture
    def folder(self, server):
        self._server = server
        return "."

    def allows(self, operation):
        return operation not in self._server.lacks


class TestFirstClient(OnServer):
    @pytest.fixture
    def endpoint(self, server):
        if server.type == "ftp":
            return FtpEndpoint(FtpSettings(**server.settings))
        return SftpEndpoint(SftpSettings(**server.settings))

    def allows_name(self, name):
        return not isinstance(self._server, daemons.PureFtpd) or (name == name.strip() and "\\" not in name)


@pytest.mark.slow
@pytest.mark.parametrize(
    "server",
    [kind for kind in daemons.ALL if kind.type == "sftp"],
    ids=lambda kind: kind.__name__,
    indirect=True,
)
class TestParamiko(OnServer):
    @pytest.fixture
    def endpoint(self, server):
        return ParamikoEndpoint(ParamikoSettings(**server.settings))

    def allows_name(self, name):
        return name.isprintable()
