import shutil
import subprocess

from tests.support import project as support
from tests.support.broker import Broker
from tests.support.ftp_servers import StandIn
from tests.support.servers import require_program

project = support.project  # the fixture


def test_messages_reach_the_host_as_ebcdic_records_and_a_bad_one_is_kept(project, tmp_path, monkeypatch):
    shutil.copytree(support.REPOSITORY / "examples/mainframe-ebcdic", project.folder, dirs_exist_ok=True)
    with Broker(tmp_path / "broker") as broker, StandIn(tmp_path / "host") as host:
        for key, value in host.settings.items():
            monkeypatch.setenv(f"FTP_{key.upper()}", str(value))
        monkeypatch.setenv("ORDERS_BUS", broker.connection_string())
        monkeypatch.setenv("ORDERS_WAIT", "300ms")
        broker.create_queue("orders")
        broker.put("orders", "\ufeffH Åsa Hämäläinen\r\nL 12,50 €\r\n".encode())
        broker.put("orders", b"H Bo\nL 1")
        for command in (["check"], ["run", "orders"], ["verify"]):
            outcome = project.ferrybus(*command)
            assert outcome.code == 0, outcome.out + outcome.err
        assert broker.messages("orders") == []

        broker.put("orders", "H Łukasz".encode())
        outcome = project.ferrybus("run", "orders")
        assert outcome.code == 1
        assert "U+0141" in outcome.out + outcome.err
        assert len(broker.messages("orders") + broker.dead_letters("orders")) == 1

    files = sorted((host.home / "orders/in").iterdir())
    assert [file.name for file in files] == ["ORD1.DAT", "ORD2.DAT"]
    iconv = [require_program("iconv", "libc-bin"), "-f", "IBM1143", "-t", "UTF-8"]
    assert {subprocess.check_output([*iconv, file]).decode() for file in files} == {
        "H Åsa Hämäläinen".ljust(80) + "L 12,50 €".ljust(80),
        "H Bo".ljust(80) + "L 1".ljust(80),
    }
