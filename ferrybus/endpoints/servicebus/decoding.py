"""The AMQP types that the SDK reads wrongly or not at all. .NET senders use them in properties.

Version 7.15 breaks the link on a char, a decimal32 or a decimal64, so one such message would block its session
for good. It also garbles a decimal128 of more than nine digits, such as 50000000.00.
"""

from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal

Decoder = Callable[..., tuple[memoryview, object]]


def complete_the_decoder() -> None:
    with suppress(ImportError):  # the table is private, and a later SDK may do without it
        from azure.servicebus._pyamqp._decode import _DECODE_BY_CONSTRUCTOR as decoders

        decoders[0x73] = _char
        decoders[0x74] = _decimal(size=4, exponent_bits=8, bias=101)
        decoders[0x84] = _decimal(size=8, exponent_bits=10, bias=398)
        decoders[0x94] = _decimal(size=16, exponent_bits=14, bias=6176)


def _char(buffer: memoryview, _depth: int = 0) -> tuple[memoryview, object]:
    return buffer[4:], bytes(buffer[:4]).decode("utf-32-be", errors="replace")


def _decimal(size: int, exponent_bits: int, bias: int) -> Decoder:
    """IEEE 754's binary integer decimal."""

    def decode(buffer: memoryview, _depth: int = 0) -> tuple[memoryview, object]:
        bits = f"{int.from_bytes(buffer[:size]):0{size * 8}b}"
        sign, rest = "-" * int(bits[0]), bits[1:]
        if rest.startswith("1111"):
            return buffer[size:], Decimal("NaN" if rest[4] == "1" else f"{sign}Infinity")
        implied, rest = ("100", rest[2:]) if rest.startswith("11") else ("", rest)
        coefficient, exponent = int(implied + rest[exponent_bits:], 2), int(rest[:exponent_bits], 2) - bias
        return buffer[size:], Decimal(f"{sign}{coefficient}E{exponent}")

    return decode
