"""The parts of a workbook: its list of sheets, its shared texts and its number formats."""

import posixpath
import zipfile
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote

from ferrybus.foundation.xml import Element, XmlError
from ferrybus.processing_steps.archives.unzip import member_content
from ferrybus.processing_steps.archives.zip_members import member_for
from ferrybus.processing_steps.base import BadContent, StepContext
from ferrybus.processing_steps.formats.limits import shown
from ferrybus.processing_steps.formats.xlsx.numbers import BUILT_IN_FORMATS, Renderer, renderer
from ferrybus.processing_steps.formats.xml_names import unescaped
from ferrybus.processing_steps.formats.xml_stream import outermost_elements


class Sheet(NamedTuple):
    name: str
    part: str
    is_visible: bool


class Package:
    """Names are matched in any namespace, since strict and ordinary workbooks differ in that alone."""

    def __init__(self, archive: zipfile.ZipFile, context: StepContext) -> None:
        self._archive, self._context = archive, context
        members = filter(None, (member_for(entry, None) for entry in archive.infolist()))
        self._members = {member.path.lower(): member for member in members}
        if "_rels/.rels" not in self._members:
            raise BadContent("this is a zip archive, but not an xlsx workbook. Have it saved as .xlsx.")
        self._book = dict(self._links("").values()).get("officeDocument", "")
        if not self._book.endswith(".xml"):
            raise BadContent("this is not an xlsx workbook. Have it saved as .xlsx.")
        links = self._links(self._book)
        self._parts = dict(links.values())
        self.sheets: list[Sheet] = []
        self._is_1904 = self.awaits_calculation = False
        for element in self.elements(self._book, "sheet", "workbookPr", "calcPr", "definedName"):
            link = next((value for key, value in element.items() if key.endswith("}id")), "")
            self._is_1904 |= element.get("date1904") in ("1", "true")
            self.awaits_calculation |= element.get("fullCalcOnLoad") in ("1", "true")
            if link and links.get(link, ("worksheet",))[0] == "worksheet":
                is_visible = element.get("state", "visible") == "visible"
                self.sheets.append(Sheet(element.get("name", ""), links.get(link, ("", link))[1], is_visible))

    def chunks(self, part: str) -> Iterator[bytes]:
        if (member := self._members.get(part.lower())) is None:
            raise BadContent(f"the workbook is damaged: it lacks its part {shown(part)}.")
        member.require_readable()
        for chunk in member_content(self._archive, member):
            self._context.check_stop()
            yield chunk

    def elements(self, part: str, *names: str) -> Iterator[Element]:
        try:
            yield from outermost_elements(lambda: self.chunks(part), names)
        except XmlError as error:
            raise BadContent(f"the workbook's part {shown(part)} is damaged: {error}") from None

    def size_of_texts(self) -> int:
        member = self._members.get(self._parts.get("sharedStrings", "").lower())
        return member.entry.file_size if member else 0

    def texts(self) -> list[str]:
        if not self.size_of_texts():
            return []
        return list(map(rich_text, self.elements(self._parts["sharedStrings"], "si")))

    def renderers(self) -> dict[str | None, Renderer]:
        """By a cell's attribute `s`."""
        codes, styles = dict(BUILT_IN_FORMATS), []
        if (part := self._parts.get("styles", "")).lower() in self._members:
            for element in self.elements(part, "numFmt", "xf", "dxf", "font", "cellStyle"):
                parent = element.getparent()
                within = "" if parent is None else str(parent.tag).rpartition("}")[2]
                if within == "numFmts":
                    codes[element.get("numFmtId", "")] = element.get("formatCode", "")
                elif within == "cellXfs":
                    styles.append(element.get("numFmtId", "0"))
        by_id = {each: renderer(codes.get(each, ""), self._is_1904) for each in {*styles, "0"}}
        found: dict[str | None, Renderer] = {str(n): by_id[each] for n, each in enumerate(styles or ["0"])}
        return found | {None: found["0"]}

    def _links(self, part: str) -> dict[str, tuple[str, str]]:
        """By its id, the kind of each link and the part that it leads to."""
        folder, name = posixpath.split(part)
        links = {}
        for link in self.elements(posixpath.join(folder, "_rels", f"{name}.rels"), "Relationship"):
            target = posixpath.join(folder, unquote(link.get("Target", "")).replace("\\", "/"))
            links[link.get("Id", "")] = (
                link.get("Type", "").rpartition("/")[2],
                posixpath.normpath(target).lstrip("/"),
            )
        return links


def rich_text(element: Element) -> str:
    """The text of all runs, without the phonetic guides of Japanese."""
    if len(element) == 1 and not len(only := element[0]):
        return unescaped(only.text or "")
    runs = [
        child.findtext("{*}t") if len(child) else child.text for child in element.iterchildren("{*}t", "{*}r")
    ]
    return unescaped("".join(filter(None, runs)))
