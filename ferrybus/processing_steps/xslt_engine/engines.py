"""Which engine runs a sheet."""

import threading
from collections.abc import Callable, Mapping

from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.plugins import Extra
from ferrybus.foundation.xml import Element
from ferrybus.processing_steps.base import File, Output, StepError
from ferrybus.processing_steps.xslt_engine.departures import Departure, departures_in
from ferrybus.processing_steps.xslt_engine.inspection import inspect_sheet
from ferrybus.processing_steps.xslt_engine.saxon.transform import SaxonTransform
from ferrybus.processing_steps.xslt_engine.sheet import Sheet, refusal, version_of
from ferrybus.processing_steps.xslt_engine.transform import COMPILING, Transform

SAXON = Extra("saxon", "saxonche")
_INSTALL = f"needs an extra. In ferrybus's folder: pip install '.[{SAXON.name}]'"


class Engine:
    """libxslt where it is right, else Saxon. Raises SettingError for a sheet that neither can run rightly."""

    def __init__(self, sheet: Sheet, *, timeout: float, memory: int) -> None:
        self._sheet, self._timeout, self._memory = sheet, timeout, memory
        self._lock = threading.Lock()
        self._saxon: SaxonTransform | None = None
        self._usual: Transform | SaxonTransform = self._choose()
        self.parameters, self.required = self._usual.parameters, self._usual.required
        self.is_on_saxon = self._saxon is not None

    def run(self, file: File, parameters: Mapping[str, str], check_stop: Callable[[], None]) -> list[Output]:
        try:
            return self._usual.run(file, parameters, check_stop)
        except Departure as departure:
            what = f"for this file, {departure}"
        try:
            saxon = self._instead_of_libxslt(self._sheet.roots[self._sheet.path], what)
        except SettingError as error:
            raise StepError(str(error)) from None
        return saxon.run(file, parameters, check_stop)

    def _choose(self) -> Transform | SaxonTransform:
        if (later := self._sheet.later_root()) is not None:
            if not SAXON.is_installed:
                raise refusal(later, f"this is XSLT {version_of(later)}, which {_INSTALL}")
            return self._on_saxon()
        with COMPILING:
            inspect_sheet(self._sheet)
        if found := next(departures_in(self._sheet), None):
            return self._instead_of_libxslt(*found)
        return Transform(self._sheet)

    def _instead_of_libxslt(self, element: Element, what: str) -> SaxonTransform:
        if not SAXON.is_installed:
            raise refusal(element, f"{what} runs rightly only on Saxon, which {_INSTALL}")
        try:
            return self._on_saxon()
        except SettingError as error:
            raise refusal(element, f"{what} runs rightly only on Saxon, which refuses {error}") from None

    def _on_saxon(self) -> SaxonTransform:
        with self._lock:
            self._saxon = self._saxon or SaxonTransform(
                self._sheet, timeout=self._timeout, memory=self._memory
            )
        return self._saxon
