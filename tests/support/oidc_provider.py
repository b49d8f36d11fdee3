"""A stand-in OpenID Connect provider on loopback, which holds its client to PKCE and its secret."""

import base64
import hashlib
import json
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, unquote_plus, urlencode, urlsplit

from joserfc import jwt
from joserfc.jwk import ECKey

CLIENT_SECRET = "s3cret: +/%"


class Provider(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.key = ECKey.generate_key("P-256", {"kid": "one"})
        self.sign = lambda claims: jwt.encode({"alg": "ES256", "kid": "one"}, claims, self.key)
        self.grants = {}
        self.discovery = {"issuer": self.url} | {
            key: f"{self.url}/{key}" for key in ("authorization_endpoint", "token_endpoint", "jwks_uri")
        }
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()

    def authorize(self, url, **claims):
        """Someone logs in. Returns where their browser is sent. A claim of None is left out."""
        assert url.startswith(self.discovery["authorization_endpoint"])
        query, code, now = dict(parse_qsl(urlsplit(url).query)), secrets.token_hex(8), int(time.time())
        assert (query["response_type"], query["code_challenge_method"]) == ("code", "S256")
        assert "openid" in query["scope"].split()
        usual = {
            "iss": self.url,
            "aud": query["client_id"],
            "iat": now,
            "exp": now + 300,
            "nonce": query["nonce"],
        }
        self.grants[code] = (
            query,
            {key: value for key, value in (usual | claims).items() if value is not None},
        )
        return f"{query['redirect_uri']}?{urlencode({'code': code, 'state': query['state']})}"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        keys = {"keys": [self.server.key.as_dict(private=False)]}
        self._answer(200, keys if self.path == "/jwks_uri" else self.server.discovery)

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        query, claims = self.server.grants.pop(form["code"], ({}, {}))
        basic = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        secret = form.get("client_secret") or unquote_plus(basic.partition(":")[2])
        challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).decode()
        expected = CLIENT_SECRET, query.get("code_challenge"), query.get("redirect_uri")
        if (secret, challenge.rstrip("="), form["redirect_uri"]) == expected:
            self._answer(
                200, {"id_token": self.server.sign(claims), "access_token": "x", "token_type": "Bearer"}
            )
        else:
            self._answer(400, {"error": "invalid_grant"})

    def _answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass
