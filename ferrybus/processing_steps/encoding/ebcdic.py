"""The EBCDIC code pages that Python lacks, as codecs named like `ibm1047`.

The tables are those of the package `ebcdic`. Its pages disagree on the two line endings, and most cannot write
NL at all, so here 15 is NL (U+0085) and 25 is LF on every page, as on Python's own.
"""

import codecs
import importlib

PAGES = (277, 278, 280, 284, 285, 297, 870, 871, 1025, 1047, 1112, 1122, 1123, *range(1141, 1150))
CODECS = {f"ibm{page}": page for page in PAGES}


def _find_codec(name: str) -> codecs.CodecInfo | None:
    if name not in CODECS:
        return None
    letters = list(importlib.import_module(f"ebcdic.cp{CODECS[name]}").decoding_table)
    letters[0x15], letters[0x25] = "\x85", "\n"
    table = "".join(letters)
    reverse = codecs.charmap_build(table)

    def encode(input: str, errors: str = "strict") -> tuple[bytes, int]:
        return codecs.charmap_encode(input, errors, reverse)

    def decode(input: bytes, errors: str = "strict") -> tuple[str, int]:
        return codecs.charmap_decode(input, errors, table)

    class Encoder(codecs.IncrementalEncoder):
        def encode(self, input: str, final: bool = False) -> bytes:
            return encode(input, self.errors)[0]

    class Decoder(codecs.IncrementalDecoder):
        def decode(self, input: bytes, final: bool = False) -> str:  # type: ignore[override]
            return decode(input, self.errors)[0]

    return codecs.CodecInfo(encode, decode, None, None, Encoder, Decoder, name)  # type: ignore[arg-type]


codecs.register(_find_codec)
