"""The program of a Saxon process: it compiles one sheet, then answers one request at a time.

It is run as a script and imports nothing of ferrybus, so that it starts quickly.
"""

import json
import os
import resource
import sys
import tempfile
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any
from urllib.parse import unquote

OWN = "urn:ferrybus:xslt"
WANTED = f"{OWN}:wanted "
FOLDER = f"{OWN}:folder"  # stands for the place of the modules, which their xml:base hides
MOST_DOCUMENTS = 10_000
_FEATURE = "http://saxon.sf.net/feature/"


class _Engine:
    def __init__(self) -> None:
        self._saxon = import_module("saxonche").PySaxonProcessor(license=False)
        self._saxon.set_configuration_property(f"{_FEATURE}disableXslEvaluate", "true")
        self._compiled: Any = None

    def compile(self, modules: dict[str, bytes]) -> dict[str, Any]:
        self._saxon.set_configuration_property(f"{_FEATURE}allowedProtocols", "file")
        with tempfile.TemporaryDirectory() as folder:
            for name, content in modules.items():
                Path(folder, name).write_bytes(
                    content.replace(FOLDER.encode(), Path(folder).as_uri().encode())
                )
            compiler = self._saxon.new_xslt30_processor()
            self._compiled = compiler.compile_stylesheet(stylesheet_file=f"{folder}/frame.xsl")
        # No URL has this scheme, so from here on Saxon opens nothing.
        self._saxon.set_configuration_property(f"{_FEATURE}allowedProtocols", "nothing")
        return {}

    def find_misfit(self, typed: dict[str, tuple[str, str]]) -> dict[str, Any]:
        """The first parameter whose text its type cannot take. Saxon's own message would not name it."""
        xpath = self._saxon.new_xpath_processor()
        xpath.declare_variable("text")
        for name, (text, type_name) in typed.items():
            xpath.set_parameter("text", self._text(text))
            if not xpath.effective_boolean_value(f"$text castable as Q{type_name}"):
                return {"misfit": name}
        return {}

    def run(
        self, payload: str, url: str, parameters: dict[str, str], lookups: str, strips_space: bool
    ) -> dict[str, Any]:
        builder = self._saxon.new_document_builder()
        builder.set_base_uri(url)
        source = builder.parse_xml(xml_text=payload, encoding="utf-8")
        # Saxon only hides stripped text, which shows again in the value of the root. But a copy has no IDs.
        if strips_space and not payload.startswith("<!DOCTYPE"):
            copier = self._prepared(source, parameters, lookups)
            source = copier.call_template_returning_value(f"{{{OWN}}}stripped").head.get_node_value()
        sheet = self._prepared(source, parameters, lookups)
        sheet.set_capture_result_documents(True)
        try:
            answer = {"text": sheet.apply_templates_returning_string(xdm_value=source, encoding="utf-8")}
        except Exception as error:
            answer = {"error": str(error)}
        messages = [each.string_value for each in sheet.get_xsl_messages() or ()]
        if wanted := {each.removeprefix(WANTED) for each in messages if each.startswith(WANTED)}:
            return {"wanted": wanted}
        if "error" in answer:
            return answer | {"message": messages[-1] if messages else ""}
        captured = sheet.get_result_documents() or {}
        if len(captured) > MOST_DOCUMENTS:
            return {"error": f"it made {len(captured):,} result documents. The limit is {MOST_DOCUMENTS:,}."}
        writer = self._prepared(source, parameters, lookups)
        return answer | {"documents": [self._written(writer, *each) for each in captured.items()]}

    def _prepared(self, source: Any, parameters: dict[str, str], lookups: str) -> Any:
        sheet = self._compiled.clone()
        sheet.set_save_xsl_message(True)
        sheet.set_base_output_uri("result:/")
        sheet.set_global_context_item(xdm_item=source)
        for name, text in (parameters | {f"{{{OWN}}}lookups": lookups}).items():
            sheet.set_parameter(name, self._text(text))
        return sheet

    def _written(self, writer: Any, url: str, content: Any) -> tuple[dict[str, str], str]:
        """A captured document is a tree. Its URL carries the attributes that say how to write it."""
        attributes = unquote(url.removeprefix("result:/"))
        writer.set_parameter(f"{{{OWN}}}attributes", self._text(attributes))
        writer.set_parameter(f"{{{OWN}}}content", content)
        given = json.loads(attributes)
        text = writer.call_template_returning_string(f"{{{OWN}}}write-{given['number']}", encoding="utf-8")
        return given, text or ""

    def _text(self, text: str) -> Any:
        """Untyped, as the text of a document is: a parameter with `as` casts it to its own type."""
        return self._saxon.make_atomic_value("untypedAtomic", text, encoding="utf-8")


def _serve(connection: Connection) -> None:
    sys.path[:], memory = connection.recv()
    if resource.getrlimit(resource.RLIMIT_DATA)[0] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with tempfile.TemporaryFile(buffering=0) as report:  # only there does Saxon give the line of a fault
        os.dup2(report.fileno(), 2)
        engine = _Engine()
        while True:
            method, arguments = connection.recv()
            report.seek(0)
            report.truncate()
            try:
                answer = getattr(engine, method)(*arguments)
            except Exception as error:
                answer = {"error": str(error)}
            report.seek(0)
            connection.send(answer | {"report": report.read(2**16).decode(errors="replace")})


if __name__ == "__main__":
    _serve(Connection(0))  # standard input is a socket
