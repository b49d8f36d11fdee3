"""Naming the cause of a YAML mistake, and its fix. No message quotes the file: it may hold a password."""

import re

from ruamel.yaml.error import MarkedYAMLError

QUOTE_IT = "Put the value in single quotes."
NO_BREAK_SPACE = "there is a no-break space, as from a web page. Type a plain space."
BAD_ESCAPE = "a backslash is special in double quotes. Use single quotes, and / in paths."


def explain_scalar(text: str, *, quoted: bool) -> str | None:
    """What is wrong with text that YAML accepts, though it cannot be what was meant."""
    # Those between stand for bytes in names.
    if not text.isprintable() and re.search("[\\0\\ud800-\\udc7f\\udd00-\\udfff]", text):
        return BAD_ESCAPE
    if not quoted and text.startswith(tuple("\u2018\u2019\u201c\u201d\u201e")):
        return "these are curly quotes, as from a word processor. Type plain ones."
    if not quoted and text != text.strip("\xa0"):
        return NO_BREAK_SPACE
    return None


def explain_lone_key(key: str) -> str:
    # The key is not shown: it may be the rest of a password that has a comma in it.
    if re.match(r"E?CP:", key):
        return f"YAML takes {{CP:...}} for a mapping. {QUOTE_IT}"
    if ":" in key:
        return "a space must follow each colon between { and }."
    return f"between {{ and }}, each key needs a value, and a comma ends a value. {QUOTE_IT}"


def explain_syntax(error: MarkedYAMLError, text: str) -> tuple[int, str]:
    """The line and the message. YAML's own seldom names the cause."""
    mark, problem, context = error.problem_mark, error.problem or "", error.context or ""
    lines = text.split("\n")

    def line_at(index: int) -> str:
        return lines[index] if index < len(lines) else ""

    line = line_at(mark.line)
    if "'\\t'" in problem or re.match(r" *\t", line):
        return mark.line + 1, "YAML does not allow a tab here. Use spaces."
    if "double-quoted" in context and "escape" in problem:
        return mark.line + 1, BAD_ESCAPE
    if "quoted scalar" in context:
        return error.context_mark.line + 1, "a quote that opens here is never closed."
    if "simple key" in context:
        return error.context_mark.line + 1, "this line lacks a colon and a space after its key."
    if line.lstrip().startswith("```"):
        return mark.line + 1, "this line of backticks is from Markdown. Remove it, and its twin at the end."
    if sign := re.search(r"character '([%@`])'", problem):
        return mark.line + 1, f"a value cannot start with {sign[1]} in YAML. {QUOTE_IT}"
    if "alias" in context or "anchor" in context:
        return mark.line + 1, f"YAML takes a leading * or & for an alias. {QUOTE_IT}"
    if "\xa0" in line + line_at(mark.line - 1):
        return mark.line + 1, NO_BREAK_SPACE
    if "mapping values are not allowed" in problem:
        if mark.line and re.match(r"\s*\w+:\S", line_at(mark.line - 1)):
            return mark.line, "a space must follow the colon."
        return (
            mark.line + 1,
            "check this line's indentation. If its value holds ': ', put it in single quotes.",
        )
    if "flow" in context:
        if "${" in line or "CP:" in line:
            return mark.line + 1, f"inside {{ }} or [ ], a value with a brace needs quotes. {QUOTE_IT}"
        start = error.context_mark.line + 1 if error.context_mark else mark.line + 1
        return start, "a { or [ on this line is not closed, or a comma is missing."
    if re.search(r":\s+[{\['\"|>!]", line[: mark.column + 1]):
        return mark.line + 1, f"the value starts with a sign that is special in YAML. {QUOTE_IT}"
    return mark.line + 1, "this is not valid YAML. Check that the line is indented like its neighbours."
