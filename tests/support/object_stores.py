"""Stand-ins for the object stores on loopback: moto for S3, and Azurite for Azure Blob Storage."""

import base64
import hmac
import importlib.util
import os
import subprocess
import sys
import threading
import uuid
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import quote, urlencode
from urllib.request import ProxyHandler, Request, build_opener
from xml.etree import ElementTree

from ferrybus.endpoints.objects.azure_blob import AzureBlobEndpoint
from ferrybus.endpoints.objects.s3 import S3Endpoint
from tests.support.servers import free_port, require_program, skip_or_fail, wait_for_port, wait_until
from tests.support.world import Folder

AZURITE = Path(__file__).parent / "npm/azurite/node_modules/azurite/dist/src/blob/main.js"
ACCOUNT = "acme"
ACCOUNT_KEY = base64.b64encode(b"a dummy key, for the tests only.").decode()

_open = build_opener(ProxyHandler({})).open


def sas_token(permissions="rwdlac", key=ACCOUNT_KEY):
    fields = {"sp": permissions, "ss": "b", "srt": "sco", "st": "", "se": "2099-01-01T00:00:00Z"}
    fields |= {"sip": "", "spr": "", "sv": "2019-12-12"}
    signed = "\n".join([ACCOUNT, *fields.values(), ""]).encode()
    fields["sig"] = base64.b64encode(hmac.digest(base64.b64decode(key), signed, "sha256")).decode()
    return urlencode({name: value for name, value in fields.items() if value})


@dataclass
class Bucket:
    """A bucket or container as its other users reach it: by plain HTTP, without ferrybus's library."""

    type: str
    port: int
    name: str

    @property
    def settings(self):
        url = f"http://127.0.0.1:{self.port}"
        if self.type == "s3":
            return {
                "bucket": self.name,
                "url": url,
                "access_key_id": "acme",
                "secret_access_key": "dummy-key",
            }
        return {
            "container": self.name,
            "account": ACCOUNT,
            "url": f"{url}/{ACCOUNT}",
            "account_key": ACCOUNT_KEY,
        }

    def ask(self, *request, **more):
        with self._reply(*request, **more) as reply:
            return reply.read()

    def headers(self, key):
        with self._reply("HEAD", key) as reply:
            return reply.headers

    def _reply(self, method, key="", query="", content=None):
        url = f"{self.settings['url']}/{self.name}" + (f"/{quote(key)}" if key else "")
        headers = {"Content-Type": "application/octet-stream"}
        if self.type == "s3":  # moto wants a signature, but does not check it
            headers["Authorization"] = "AWS4-HMAC-SHA256 Credential=acme/20260101/us-east-1/s3/aws4_request"
        else:
            headers["x-ms-blob-type"] = "BlockBlob"
            query = "&".join(filter(None, ["" if key else "restype=container", query, sas_token()]))
        return _open(Request(f"{url}?{query}", content, headers, method=method))

    def put(self, key, content):
        self.ask("PUT", key, content=content)

    def keys(self, prefix=""):
        query, tag = ("list-type=2", "Key") if self.type == "s3" else ("comp=list", "Name")
        listing = ElementTree.fromstring(self.ask("GET", query=f"{query}&prefix={quote(prefix)}"))
        return sorted(each.text for each in listing.iterfind(f".//{{*}}{tag}"))

    def contents(self):
        return {key: self.ask("GET", key) for key in self.keys()}

    def unfinished_uploads(self):
        return ElementTree.fromstring(self.ask("GET", query="uploads")).findall(".//{*}Upload")

    def wait_for_parts(self, key, count):
        """moto fails at an abort that comes while a part is arriving."""
        (upload,) = self.unfinished_uploads()
        query = f"uploadId={upload.findtext('{*}UploadId')}"
        wait_until(lambda: self.ask("GET", key, query).count(b"<Part>") == count, "the parts")


@contextmanager
def meddling(bucket, meddle, date=None):
    """The bucket behind a relay. `meddle(request)` sees each request first, and may refuse it: (status, code).

    `date` is what the store's clock then seems to say.
    """

    class Relay(BaseHTTPRequestHandler):
        def relay(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if refusal := meddle(self):
                status, body = refusal[0], f"<Error><Code>{refusal[1]}</Code></Error>".encode()
                headers = [("Content-Length", len(body))]
            else:
                with closing(HTTPConnection("127.0.0.1", bucket.port)) as onward:
                    onward.request(self.command, self.path, self.body or None, dict(self.headers))
                    reply = onward.getresponse()
                    status, headers, body = reply.status, reply.getheaders(), reply.read()
            self.send_response_only(status)
            for name, value in headers:
                if name.lower() not in ("connection", "transfer-encoding"):
                    self.send_header(name, date if date and name.lower() == "date" else value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield Bucket(bucket.type, server.server_port, bucket.name)
        finally:
            server.shutdown()


def _installed(type):
    kind = {"s3": S3Endpoint, "azure_blob": AzureBlobEndpoint}[type]
    return kind if kind.extra.is_installed else skip_or_fail(f"the extra {kind.extra.name} is not installed")


def endpoint_for(bucket, **changes):
    """A setting of None is left out."""
    kind = _installed(bucket.type)
    values = {key: value for key, value in (bucket.settings | changes).items() if value is not None}
    return kind(kind.settings_model().parse(values, Path()))


class Prefix(Folder):
    """One end of a transfer, in a bucket. The store sets the times."""

    def __init__(self, new_bucket, path):
        self.bucket = new_bucket()
        self.settings = {"type": self.bucket.type, "path": "in"} | self.bucket.settings

    def put(self, name, content, modified=None):
        self.bucket.put(f"in/{name}", content)

    def names(self):
        return [key.removeprefix("in/") for key in self.bucket.keys("in/")]

    def take(self, name):
        try:
            content = self.bucket.ask("GET", f"in/{name}")
        except HTTPError:
            return None
        self.bucket.ask("DELETE", f"in/{name}")
        return content

    def files(self):
        return {key.removeprefix("in/"): content for key, content in self.bucket.contents().items()}


@contextmanager
def object_store(type, folder, *options):
    """Starts the stand-in for an endpoint type, and gives a function that makes a new bucket in it."""
    _installed(type)
    port = str(free_port())
    if type == "s3":
        if not importlib.util.find_spec("moto"):
            skip_or_fail("moto is not installed")
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port]
    else:
        if not AZURITE.exists():
            skip_or_fail("Azurite is not installed (run npm ci in tests/support/npm/azurite)")
        command = [require_program("node", "nodejs"), AZURITE, "--blobHost", "127.0.0.1", "--blobPort", port]
        command += ["--skipApiVersionCheck", "--disableTelemetry", "--inMemoryPersistence", "--silent"]

    def new_bucket():
        bucket = Bucket(type, int(port), f"b{uuid.uuid4().hex[:12]}")
        bucket.ask("PUT")
        return bucket

    environment = os.environ | {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{ACCOUNT_KEY}"}
    with (folder / "server.log").open("wb") as log:
        server = subprocess.Popen([*command, *options], cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        wait_for_port(int(port), server)
        yield new_bucket
    finally:
        server.kill()
        server.wait()
