"""A channel's data under AES-GCM (RFC 5647), many packets at a time.

For each packet of 32 KiB, asyncssh sets up the cipher, makes about ten copies and forty calls, and sends it
alone. This takes only the plain case, with asyncssh's own keys, nonces and counters. Any other packet, any
that is faulty, and all of them while keys are being changed, go the usual way.
"""

import os
import struct
from typing import Any

from asyncssh.constants import MSG_CHANNEL_DATA, MSG_CHANNEL_WINDOW_ADJUST
from asyncssh.encryption import GCMEncryption
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_LENGTH = struct.Struct(">I")
_HEAD = struct.Struct(">BBII")  # the padding's length, the type, the channel, and a count of bytes
_BLOCK = _TAG = 16
_LEAST_PADDING = 4
_SEQUENCE = 2**32


class BulkReceiver:
    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._usual_way = connection._recv_pkthdr
        connection._recv_pkthdr = self._receive  # which asyncssh calls between packets

    def _receive(self) -> bool:
        """False if it needs more bytes."""
        connection = self._connection
        encryption = connection._recv_encryption
        if type(encryption) is not GCMEncryption or connection._decompressor or connection._kexinit_received:
            return bool(self._usual_way())
        cipher, start, is_unusual = encryption._cipher, 0, True
        decrypt = AESGCM(cipher._key).decrypt
        with memoryview(connection._inpbuf) as received:
            while connection._transport:
                body = start + _LENGTH.size
                length = _LENGTH.unpack_from(received, start)[0] if body <= len(received) else _BLOCK
                if not _BLOCK <= length <= connection._max_recv_pktlen:
                    break
                if (end := body + length + _TAG) > len(received):
                    is_unusual = False
                    break
                try:
                    packet = decrypt(cipher._iv, received[body:end], received[start:body])
                except InvalidTag:
                    break
                if not self._take(packet):
                    break
                start = end
                cipher._update_iv()
                connection._recv_seq = (connection._recv_seq + 1) % _SEQUENCE
                if connection._kex_complete:
                    connection._rekey_bytes_recv += length
                    connection._rekey_packets_recv += 1
        del connection._inpbuf[:start]
        if not connection._transport:
            return False
        for channel in connection._channels.values():
            if channel._send_buf:
                channel._flush_send_buf()
        connection._check_rekey()
        return is_unusual and bool(self._usual_way())

    def _take(self, packet: bytes) -> bool:
        padding, kind, number, count = _HEAD.unpack_from(packet)
        channel = self._connection._channels.get(number)
        if not (channel and channel._recv_state == "open" and padding):
            return False
        size = len(packet) - _HEAD.size - padding
        if kind == MSG_CHANNEL_DATA and size == count <= channel._recv_window:
            channel._accept_data(memoryview(packet)[_HEAD.size : -padding])
        elif kind == MSG_CHANNEL_WINDOW_ADJUST and size == 0:
            channel._send_window += count
        else:
            return False
        return True


class BulkSender:
    def __init__(self, channel: Any) -> None:
        self._channel = channel
        self._connection = channel._conn
        self._usual_way = channel._flush_send_buf
        channel._flush_send_buf = self._flush

    def _flush(self) -> None:
        channel, connection = self._channel, self._connection
        if channel._send_buf and channel._send_chan is not None:
            connection._check_rekey()
            encryption = connection._send_encryption
            if type(encryption) is GCMEncryption and connection._kex_complete and not connection._compressor:
                self._send(encryption._cipher)
        self._usual_way()

    def _send(self, cipher: Any) -> None:
        channel, connection = self._channel, self._connection
        encrypt, noise = AESGCM(cipher._key).encrypt, os.urandom(_LEAST_PADDING + _BLOCK)
        sealed: list[bytes] = []
        while channel._send_buf and channel._send_window > 0:
            waiting, _ = channel._send_buf[0]  # a client has only one kind of data
            size = min(len(waiting), channel._send_window)
            with memoryview(waiting) as data:
                for start in range(0, size, channel._send_pktsize):
                    count = min(size - start, channel._send_pktsize)
                    padding = _LEAST_PADDING + -(_HEAD.size + count + _LEAST_PADDING) % _BLOCK
                    head = _HEAD.pack(padding, MSG_CHANNEL_DATA, channel._send_chan, count)
                    packet = b"".join((head, data[start : start + count], noise[:padding]))
                    length, nonce = _LENGTH.pack(len(packet)), cipher._iv
                    cipher._update_iv()
                    sealed += length, encrypt(nonce, packet, length)
                    connection._send_seq = (connection._send_seq + 1) % _SEQUENCE
                    connection._rekey_bytes_sent += len(packet)
                    connection._rekey_packets_sent += 1
            channel._send_window -= size
            channel._send_buf_len -= size
            del waiting[:size]
            if not waiting:
                del channel._send_buf[0]
        if sealed:
            connection._send(b"".join(sealed))
