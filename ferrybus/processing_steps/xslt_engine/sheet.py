"""A stylesheet with all that it includes and imports, read once."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote, unquote, urljoin, urlsplit

from lxml import etree

from ferrybus.foundation.config_bytes import open_config_file
from ferrybus.foundation.errors import FerrybusError, SettingError
from ferrybus.foundation.text import printable
from ferrybus.foundation.xml import Element, XmlError, parse_xml

XSL_NAMESPACE = "http://www.w3.org/1999/XSL/Transform"
XSL = f"{{{XSL_NAMESPACE}}}"
MICROSOFT = "urn:schemas-microsoft-com:xslt"
EXSLT_COMMON = "http://exslt.org/common"
EXSLT_FUNCTIONS = "http://exslt.org/functions"
NODE_SET = (f"{{{MICROSOFT}}}node-set", f"{{{EXSLT_COMMON}}}node-set")
_XML = "http://www.w3.org/XML/1998/namespace"
YES = ("yes", "true", "1")
ROOTS = (f"{XSL}stylesheet", f"{XSL}transform")


class LookupRefused(FerrybusError):
    """document() asked for something that it cannot have."""


def path_of(url: str) -> Path | None:
    """None unless `url` is a file on this machine."""
    parts = urlsplit(url)
    path = unquote(parts.path, errors="surrogateescape")
    if parts.scheme != "file" or parts.netloc or "\0" in path:
        return None
    return Path(os.path.normpath(path))


def as_url(reference: str) -> str:
    return quote(reference.replace("\\", "/"), safe="%/:#?&=+,;@!$'()*")


def refusal(element: Element, cause: str) -> SettingError:
    path = path_of(element.getroottree().docinfo.URL or "")
    return SettingError("stylesheet", f"{path}, line {element.sourceline}: {cause}")


def expanded(element: Element, name: str) -> str:
    """`{namespace}local` for a name as it is written at `element`."""
    if name.strip().startswith("Q{"):
        return name.strip()[1:].removeprefix("{}")
    prefix, colon, local = name.strip().rpartition(":")
    if not colon:
        return local
    namespace = _XML if prefix == "xml" else element.nsmap.get(prefix)
    if namespace is None:
        raise refusal(element, f"the prefix of '{name}' is not declared. Add xmlns:{prefix} to the sheet.")
    return f"{{{namespace}}}{local}"


def name_of(element: Element) -> tuple[str, str]:
    """Its namespace and local name. lxml's QName cannot take a namespace with a brace."""
    namespace, _, local = str(element.tag).rpartition("}")
    return namespace[1:], local


def is_data(element: Element) -> bool:
    """Whether it is in a top-level element of the sheet's own, as for document('')."""
    *_, top, root = (element, element, *element.iterancestors())
    return root.tag in ROOTS and name_of(top)[0] not in (XSL_NAMESPACE, MICROSOFT, EXSLT_FUNCTIONS)


def excluded_namespaces(element: Element) -> set[str | None]:
    """Those that the root, or a result element, keeps out of the result."""
    own = "" if element.tag in ROOTS else XSL
    prefixes = " ".join(
        element.get(f"{own}{each}-prefixes", "") for each in ("exclude-result", "extension-element")
    )
    return {element.nsmap.get(None if each == "#default" else each) for each in prefixes.split()}


def version_of(root: Element) -> str | None:
    version = root.get("version" if root.tag in ROOTS else f"{XSL}version")
    return version and re.sub(r"^(\d)(\.0*)?$", r"\1.0", version.strip())


class Sheet:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.roots: dict[Path, Element] = {}
        self.sources: dict[Path, bytes] = {}
        """Each file without its DTD, which libxslt's own parser would follow."""
        self.top_level = self._read(path, within=(), named_by=None)
        """The declarations of all files. Of two that compete, the later one wins."""
        self.strips_space = any(each.tag == f"{XSL}strip-space" for each in self.top_level)

    def declarations(self, name: str) -> Iterator[Element]:
        return (element for element in self.top_level if element.tag == XSL + name)

    def instructions(self) -> Iterator[Element]:
        """All elements of all files, result elements too, but for data."""
        return (each for root in self.roots.values() for each in root.iter("*") if not is_data(each))

    def later_root(self) -> Element | None:
        """The first of its files that is in XSLT 2.0 or 3.0."""
        for root in self.roots.values():
            if (version := version_of(root)) is None:
                raise refusal(root, 'the sheet states no version. Add version="1.0".')
            if version not in ("1.0", "1.1", "2.0", "3.0"):
                raise refusal(root, f'XSLT {version} cannot be run. Write version="1.0", "2.0" or "3.0".')
        return next((root for root in self.roots.values() if version_of(root) in ("2.0", "3.0")), None)

    def lookup(self, url: str) -> bytes:
        """The document that `url` names, if a sheet may read it."""
        if (path := path_of(url)) in self.sources:
            return self.sources[path]
        try:
            return etree.tostring(parse_xml(self.lookup_file(url, "document")), encoding="utf-8")
        except XmlError as error:
            raise LookupRefused(f"document() cannot read {path}, {error}") from None

    def lookup_file(self, url: str, function: str) -> bytes:
        path, folder = path_of(url), self.path.parent
        if (
            path is None
            or not path.is_relative_to(folder)
            or not Path(os.path.realpath(path)).is_relative_to(folder.resolve())
            or any(part.startswith(".") for part in path.relative_to(folder).parts)
        ):
            raise LookupRefused(
                f"{function}() may not read {printable(str(path or url))}. "
                f"A lookup file must be in or below {folder}, not hidden, and named relative to the sheet."
            )
        if not os.path.isfile(path):
            raise LookupRefused(f"{function}() asks for {printable(str(path))}, and there is no such file.")
        try:
            return path.read_bytes()
        except OSError as error:
            raise LookupRefused(f"{function}() cannot read {path}: {error.strerror}.") from None

    def _read(self, path: Path, within: tuple[Path, ...], named_by: Element | None) -> list[Element]:
        try:
            with open_config_file(path) as file:
                content = file.read()
            root = parse_xml(content, url=path.as_uri())
        except OSError as error:
            cause = f"cannot read {path}: {error.strerror}. Check the path."
            raise (
                SettingError("stylesheet", cause) if named_by is None else refusal(named_by, cause)
            ) from None
        except XmlError as error:
            raise SettingError("stylesheet", f"{path}, {error}") from None
        if root.tag not in ROOTS and root.get(f"{XSL}version") is None:
            raise refusal(
                root, f"this is not a stylesheet. Its root must be xsl:stylesheet in {XSL_NAMESPACE}."
            )
        self.roots[path] = root
        imported, own = list[Element](), list[Element]()
        for child in root.iterchildren("*") if root.tag in ROOTS else ():
            if child.tag not in (f"{XSL}import", f"{XSL}include"):
                own.append(child)
                continue
            href = as_url(child.get("href", ""))
            child.set("href", href)
            target = path_of(urljoin(child.base or "", href))
            if target is None:
                raise refusal(child, f"{href} is not a file on this machine. Keep a copy beside the sheet.")
            if target in (*within, path):
                raise refusal(child, f"{target.name} ends up including itself. Remove the loop.")
            (imported if child.tag == f"{XSL}import" else own).extend(
                self._read(target, (*within, path), child)
            )
        self.sources[path] = etree.tostring(root, encoding="utf-8")
        return imported + own
