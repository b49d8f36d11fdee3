"""A real nginx on loopback."""

import re
import ssl
import subprocess
from contextlib import contextmanager
from itertools import cycle

import httpx

from tests.support.certificates import Certificate
from tests.support.project import REPOSITORY
from tests.support.servers import require_program, wait_for_port


@contextmanager
def nginx(folder, port, node_ports):
    """With deploy/nginx.conf, but for its addresses and its certificate. Gives a client that trusts it."""
    folder.mkdir()
    authority = Certificate(folder, "authority")
    own = Certificate(folder, "nginx", authority)
    site = (REPOSITORY / "deploy/nginx.conf").read_text()
    ports = cycle(node_ports)  # with fewer nodes, none of the file's example addresses may be left
    site = re.sub(r"server [\d.]+:\d+", lambda _: f"server 127.0.0.1:{next(ports)}", site)
    changes = {
        "listen 443": f"listen 127.0.0.1:{port}",
        "/etc/ferrybus/tls/fullchain.pem": own.file,
        "/etc/ferrybus/tls/key.pem": own.key_file,
    }
    for old, new in changes.items():
        assert old in site
        site = site.replace(old, new)
    with running_nginx(folder, port, site):
        trust = ssl.create_default_context(cafile=authority.file)
        url = f"https://127.0.0.1:{port}"
        with httpx.Client(base_url=url, verify=trust, timeout=70, trust_env=False) as client:
            yield client


@contextmanager
def running_nginx(folder, port, site):
    """`site` is the inside of its `http` block."""
    program = require_program("nginx", "nginx")
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    spools = "".join(f"{kind}_temp_path {folder / kind};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; events {{}}\nhttp {{ access_log off; {spools}\n{site}}}"
    )
    command = [program, "-p", folder, "-c", folder / "nginx.conf", "-e", folder / "errors"]
    with subprocess.Popen(command) as process:
        try:
            wait_for_port(port, process)
            yield process
        finally:
            process.kill()
