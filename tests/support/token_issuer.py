"""A stand-in for an OAuth2 token endpoint, or for Entra ID's, on loopback and with TLS."""

import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl

from tests.support.certificates import Certificate


class TokenIssuer(HTTPServer):
    """It gives the `faults`, each a status and a body, before it gives the token `issued`."""

    def __init__(self, folder, certificate=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.certificate = certificate or Certificate(folder, "issuer")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.certificate.file, self.certificate.key_file)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"https://127.0.0.1:{self.server_port}"
        self.forms, self.faults = [], []
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.forms.append(
            dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        )
        token = {"access_token": "issued", "token_type": "Bearer", "expires_in": 3600}
        status, body = self.server.faults.pop(0) if self.server.faults else (200, token)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(text := json.dumps(body)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass
