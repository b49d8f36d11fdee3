"""Cutting SQL into statements, and finding their `:name` parameters. Quotes and comments are left as they are."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.macros import RUN_MACRO

_COMMON = r"""
    (?P<blank>\s+|--[^\n]*) | (?P<comment>/\*) | (?P<quoted>{quoted}|'[^']*'|"[^"]*")
  | (?P<open>['"]|{opens}) | (?P<parameter>(?<![\w:\]]):[A-Za-z_]\w*) | (?P<word>\w[\w$]*) | (?P<sign>::|.)
"""
_SQLITE = re.compile(_COMMON.format(quoted=r"`[^`]*`|\[[^\]]*\]", opens=r"[`\[]"), re.VERBOSE | re.DOTALL)
_POSTGRESQL = re.compile(
    _COMMON.format(
        quoted=r"[eE]'(?:[^'\\]|\\.|'')*+'|(?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?P=tag)",
        opens=r"\$(?:[^\W\d]\w*)?\$",
    ),
    re.VERBOSE | re.DOTALL,
)
_COMMENT_SIGN = re.compile(r"/\*|\*/")
_QUERIES = ("SELECT", "VALUES", "TABLE")
_CHANGES = ("INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE")
_CONTROL = ("BEGIN", "START", "COMMIT", "END", "ROLLBACK", "ABORT")
_PLAIN_BEGIN = re.compile(r"(BEGIN|START)( DEFERRED| IMMEDIATE)?( TRANSACTION| WORK)?")
_PLAIN_COMMIT = re.compile(r"(COMMIT|END)( TRANSACTION| WORK)?")


@dataclass
class Statement:
    line: int
    text: str = ""  # with numbered parameters, in the database's own style
    parameters: list[str] = field(default_factory=list)
    words: list[str] = field(default_factory=list)  # outside brackets, in upper case

    @property
    def verb(self) -> str:
        if self.words[:1] == ["WITH"]:
            return next((word for word in self.words if word in _QUERIES + _CHANGES), "")
        return self.words[0] if self.words and self.text[0] != "(" else "SELECT"

    @property
    def is_query(self) -> bool:
        return self.verb in _QUERIES and "INTO" not in self.words

    @property
    def is_change(self) -> bool:
        return self.verb in _CHANGES

    @property
    def is_connection_setting(self) -> bool:
        """SQLite silently ignores this inside a transaction."""
        return self.words[:2] == ["PRAGMA", "FOREIGN_KEYS"]


def statements_of(sql: str, *, is_sqlite: bool) -> list[Statement]:
    found: list[Statement] = []
    current, parts, depth, line, recent, in_body = None, list[str](), 0, 1, ("", ""), False
    for kind, token in _tokens(sql, is_sqlite):
        if kind == "open":
            raise FerrybusError(f"line {line}: {token} is not closed. Close it.")
        if macro := kind != "blank" and RUN_MACRO.fullmatch(token.strip("'")):
            raise FerrybusError(f"line {line}: a macro has no value here. Put {macro[0]} in 'parameters'.")
        if token == ";" and depth <= 0 and not (in_body and recent != (";", "END")):
            if current:
                current.text = "".join(parts).strip()
                found.append(current)
            current, parts, depth, in_body = None, [], 0, False
        elif current or kind != "blank":
            current = current or Statement(line)
            depth += (token == "(") - (token == ")")
            if kind == "word" and not depth:
                current.words.append(word := token.upper())
                # A trigger's or a function's body has semicolons of its own.
                in_body |= word == "BEGIN" and "TRIGGER" in current.words[1:3]
                in_body |= word == "ATOMIC" and recent[1] == "BEGIN"
            if kind == "parameter":
                current.parameters.append(token[1:])
            parts.append(
                f"{'?' if is_sqlite else '$'}{len(current.parameters)}" if kind == "parameter" else token
            )
        recent = recent if kind == "blank" else (recent[1], token.upper())
        line += token.count("\n")
    if current:
        raise FerrybusError(f"line {current.line}: this statement lacks a closing bracket, or END. Add it.")
    return found


def without_own_transaction(statements: list[Statement]) -> list[Statement]:
    """A BEGIN and a COMMIT around everything say what happens anyway. Any other would break the promise."""
    work = [each for each in statements if not each.is_connection_setting]
    first, last = (" ".join(each.words) for each in (work[0], work[-1])) if work else ("", "")
    if _PLAIN_BEGIN.fullmatch(first) and _PLAIN_COMMIT.fullmatch(last):
        statements = [each for each in statements if each is not work[0] and each is not work[-1]]
    for each in statements:
        if each.verb in _CONTROL and "TO" not in each.words:
            raise FerrybusError(
                f"line {each.line}: the task is one transaction. Remove {each.verb}, or set 'transaction: false'."
            )
    return statements


def _tokens(sql: str, is_sqlite: bool) -> Iterator[tuple[str, str]]:
    sql, at = sql + "\n;", 0
    while token := (_SQLITE if is_sqlite else _POSTGRESQL).match(sql, at):
        kind, end = token.lastgroup or "", token.end()
        if kind == "comment":
            kind, depth = "open", 1
            for sign in _COMMENT_SIGN.finditer(sql, end):
                depth += -1 if sign[0] == "*/" else not is_sqlite  # only PostgreSQL's comments nest
                if not depth:
                    kind, end = "blank", sign.end()
                    break
        yield kind, sql[at:end]
        at = end
