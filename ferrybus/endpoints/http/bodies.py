"""A file as the body of a request, alone or in a form. It is the same on every try."""

import mimetypes
import uuid
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import cache

from ferrybus.endpoints.http.patterns import Filling, escaped
from ferrybus.endpoints.http.settings import HttpSettings
from ferrybus.endpoints.sending import Outgoing
from ferrybus.foundation.names import split_extension

_AS_BROWSERS_ESCAPE = str.maketrans({'"': "%22", "\r": "%0D", "\n": "%0A", "\\": "%5C"})


class Upload:
    def __init__(self, settings: HttpSettings, outgoing: Outgoing, filling: Filling) -> None:
        self._outgoing = outgoing
        # A refused file that is corrected keeps its id, and servers refuse a known key with another body.
        key = uuid.uuid5(uuid.NAMESPACE_URL, f"{outgoing.id} {outgoing.sha256}")
        media_type = settings.content_type or _media_type(outgoing.name)
        self._before = self._after = b""
        if settings.file_field:
            start = f"--{key.hex}\r\nContent-Disposition: form-data; name="
            parts = [
                f"{start}{_quoted(name)}\r\n\r\n{filling.text(each)}\r\n"
                for name, each in settings.fields.items()
            ]
            parts.append(f"{start}{_quoted(settings.file_field)}; filename={_quoted(outgoing.name)}\r\n")
            parts.append(f"Content-Type: {media_type}\r\n\r\n")
            self._before = "".join(parts).encode(errors="surrogateescape")
            self._after = f"\r\n--{key.hex}--\r\n".encode()
            self.headers = {"content-type": f"multipart/form-data; boundary={key.hex}"}
        else:
            name = escaped(outgoing.name)
            named = f'filename="{name}"' if name == outgoing.name else f"filename*=UTF-8''{name}"
            self.headers = {"content-type": media_type, "content-disposition": f"attachment; {named}"}
        self.headers["content-length"] = str(len(self._before) + outgoing.size + len(self._after))
        self.headers[settings.idempotency_header.lower()] = str(key)

    async def chunks(self) -> AsyncGenerator[bytes, None]:
        """A small form is one piece, and so one packet."""
        held, has_begun = self._before, False
        async with aclosing(self._outgoing.chunks()) as chunks:
            async for chunk in chunks:
                if has_begun:
                    yield held
                    held = b""
                held, has_begun = held + chunk, True
        yield held + self._after


def _quoted(name: str) -> str:
    return f'"{name.translate(_AS_BROWSERS_ESCAPE)}"'


def _media_type(name: str) -> str:
    return _types().get(split_extension(name)[1].lower(), "application/octet-stream")


@cache
def _types() -> dict[str, str]:
    """Python's own table, so that it does not depend on the machine."""
    return mimetypes.MimeTypes().types_map[True] | {".xml": "application/xml", ".gz": "application/gzip"}
