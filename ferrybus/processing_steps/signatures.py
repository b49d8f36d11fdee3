"""What a file seems to be, for the message of a step that was given the wrong kind."""

_HINTS = {
    b"\x1f\x8b": "It is a gzip file: use the step 'gunzip'.",
    b"PK\x03\x04": "It is a zip archive: use the step 'unzip'.",
    b"-----BEGIN PGP": "It is a PGP message: put 'pgp_decrypt' first.",
    b"7z\xbc\xaf": "It is a 7z archive: ask the sender for another format.",
    b"Rar!": "It is a RAR archive: ask the sender for another format.",
    b"BZh": "It is a bzip2 file: use the step 'command' with [bzip2, -d].",
    b"\xfd7zXZ": "It is an xz file: use the step 'command' with [xz, -d].",
}
HEAD_SIZE = max(map(len, _HINTS))


def what_it_is(head: bytes) -> str:
    if not head:
        return "It is empty: ask the sender for it again."
    known = (hint for start, hint in _HINTS.items() if head.startswith(start))
    return next(known, "Check the source's 'match', and that the file travelled in binary mode.")
