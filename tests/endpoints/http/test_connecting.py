"""The way to a server: proxies, and a TLS alert that comes late."""

import socket
import ssl
import threading
from contextlib import suppress

import pytest

from ferrybus.endpoints import LoginFailed
from ferrybus.endpoints.http.endpoint import HttpEndpoint
from ferrybus.endpoints.http.settings import HttpSettings
from ferrybus.endpoints.sending_conformance import outgoing, send
from tests.support.relay import Proxy


@pytest.mark.anyio
@pytest.mark.parametrize("kind", ["http", "socks5"])
async def test_a_file_goes_through_a_proxy(api, tmp_path, kind):
    inbox = api.inbox(tmp_path / "inbox")
    async with Proxy(api.port, kind, ("ann", "secret")) as proxy:
        proxy.server_speaks_first = False
        way = {"type": kind, "host": "127.0.0.1", "port": proxy.port, "user": "ann", "password": "secret"}
        settings = {"url": inbox.settings["url"], "ca_file": api.authority.file, "proxy": way}
        endpoint = HttpEndpoint(HttpSettings.parse(settings, tmp_path))
        await endpoint.submit(outgoing(endpoint, "a.txt", b"1"))
        await endpoint.close()
    assert (proxy.asked, inbox.taken()) == ([f"127.0.0.1:{api.port}"], [("a.txt", b"1")])


def test_a_client_certificate_that_is_missed_after_the_handshake_is_a_refused_login(api, tmp_path):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(api.certificate.file, api.certificate.key_file)
    context.verify_mode, context.minimum_version = ssl.CERT_REQUIRED, ssl.TLSVersion.TLSv1_3

    def refuse():
        with listener.accept()[0] as link:
            with suppress(ssl.SSLError):
                context.wrap_socket(link.dup(), server_side=True)
            link.setblocking(True)
            with suppress(OSError):
                while link.recv(4096):
                    pass

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (server := threading.Thread(target=refuse)).start()
        settings = {"url": f"https://127.0.0.1:{listener.getsockname()[1]}", "ca_file": api.authority.file}
        endpoint = HttpEndpoint(HttpSettings.parse(settings, tmp_path))
        with pytest.raises(LoginFailed, match="certificate required"):
            send(endpoint, outgoing(endpoint, "a.txt", b"1"))
        server.join()
