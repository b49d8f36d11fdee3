"""Rows with processing steps: their files, ferrybus's steps, and the shell script that does the same on all cores."""

import gzip
import random
import shutil
from contextlib import contextmanager
from pathlib import Path

from tests.support.gnupg import gnupg

_WORDS = ("Öljy", "Pumppu", "Ventil", "Größe", "Säiliö", "Écrou", "bolt", "washer", "hinge", "gasket", "hose")
_SHEET = """<xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform">
  <xsl:output method="text" encoding="utf-8"/>
  <xsl:template match="/Order">
    <xsl:for-each select="Line">
      <xsl:value-of select="concat(../@id, ';', position(), ';', Item, ';', Name, ';', Count * Cents, '&#10;')"/>
    </xsl:for-each>
  </xsl:template>
</xsl:stylesheet>"""
_PAYMENTS = Path(__file__).parents[2] / "examples/sepa-payments"


def _for_each(command):
    """Runs it with `$f` for each XML file of the folder, on all cores."""
    return f"printf '%s\\n' *.xml | xargs -P $(nproc) -n 20 bash -ec 'set -o pipefail; for f; do {command}; done' -"


class Feed:
    ending = ""  # that the steps add to a name
    copies = ()  # folders in the job's home that must hold each source file afterwards

    def files(self, row):
        """The name and content of each, and what `opened` must give for its delivery."""
        raise NotImplementedError

    def steps(self, job):
        raise NotImplementedError

    def script(self, job, outbox):
        """Lines to run in the source folder, which leave the results in `outbox`."""
        raise NotImplementedError

    @contextmanager
    def set_up(self, home):
        yield

    def opened(self, path):
        return path.read_bytes()


class Orders(Feed):
    """XML to a CSV in Latin-1."""

    def __init__(self, *copies):
        self.copies = copies

    def files(self, row):
        dice = random.Random(0)
        for number in range(row.files):
            xml, csv = f'<?xml version="1.0" encoding="UTF-8"?>\n<Order id="{number}">\n', []
            while len(xml) < row.size:
                item, name = dice.randrange(10**8), " ".join(dice.sample(_WORDS, 3))
                count, cents = dice.randrange(1, 100), dice.randrange(10**5)
                xml += f"  <Line><Item>{item}</Item><Name>{name}</Name>"
                xml += f"<Count>{count}</Count><Cents>{cents}</Cents></Line>\n"
                csv.append(f"{number};{len(csv) + 1};{item};{name};{count * cents}\n")
            yield f"order-{number:05}.xml", f"{xml}</Order>\n".encode(), "".join(csv).encode("latin-1")

    @contextmanager
    def set_up(self, home):
        (home / "orders.xsl").write_text(_SHEET)
        yield

    def steps(self, job):
        return [
            *([{"type": "backup", "path": "backup"}] if "backup" in self.copies else []),
            {"type": "xslt", "stylesheet": "orders.xsl"},
            {"type": "encoding", "from": "utf-8", "to": "iso-8859-1", "add_declaration": False},
        ]

    def script(self, job, outbox):
        return [
            *([f"cp -t {job.home}/backup *.xml"] if "backup" in self.copies else []),
            _for_each(f"xsltproc {job.home}/orders.xsl $f | iconv -f utf-8 -t iso-8859-1 > {outbox}/$f"),
        ]


class Payments(Feed):
    """With gpg's default keys, RSA of 3,072 bits. They have no passphrase, which would slow only the script."""

    ending, copies = ".pgp", ("archive",)

    def files(self, row):
        (example,) = (_PAYMENTS / "outbox").glob("*.xml")
        head, start, rest = example.read_text().partition("      <CdtTrfTxInf>")
        payment, end, tail = rest.partition("</CdtTrfTxInf>\n")
        dice = random.Random(0)
        for number in range(row.files):
            xml = head.replace("ACME-17", f"ACME-{number}")
            while len(xml) < row.size:
                xml += start + payment.replace("4711", str(dice.randrange(10**9))) + end
            yield f"payment-{number:05}.xml", *[(xml + tail).encode()] * 2

    @contextmanager
    def set_up(self, home):
        shutil.copy(_PAYMENTS / "pain.001.xsd", home)
        with gnupg() as self._gpg:
            for name in ("us", "bank"):
                self._gpg.make(name, ("rsa3072", "rsa3072"))
            self._signer = self._gpg.ids("us")[:1]
            yield

    def steps(self, job):
        keys = {"recipients": self._gpg.home / "bank.asc", "sign_key_file": self._gpg.home / "us.key"}
        return [{"type": "validate", "xsd": "pain.001.xsd"}, {"type": "pgp_encrypt"} | keys]

    def script(self, job, outbox):
        gpg = f"gpg --homedir {self._gpg.home} --batch --trust-model always -u =us -r =bank"
        return [
            f"xmllint --noout --schema {job.home}/pain.001.xsd *.xml",
            _for_each(f"{gpg} -o {outbox}/$f.pgp --sign --encrypt $f"),
        ]

    def opened(self, path):
        content = self._gpg("--status-fd=2", "--decrypt", path)
        return content if self._gpg.good_signers == self._signer else b"not signed"


class Gzip(Feed):
    ending = ".gz"

    def files(self, row):
        dice, csv = random.Random(0), bytearray()
        while len(csv) < row.size:
            name, day = (
                " ".join(dice.sample(_WORDS, 3)),
                f"2026-{dice.randint(1, 12):02}-{dice.randint(1, 28):02}",
            )
            csv += f"{dice.randrange(10**8)};{day};{name};{dice.randrange(10**6) / 100:.2f};EUR\n".encode()
        yield "sales.csv", csv, csv

    def steps(self, job):
        return [{"type": "gzip"}]

    def script(self, job, outbox):
        return [f"pigz --stdout sales.csv > {outbox}/sales.csv.gz"]

    def opened(self, path):
        return gzip.decompress(path.read_bytes())
