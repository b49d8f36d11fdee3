"""Where DotLiquid, which Radon uses, reads a template otherwise: letter case, and comparing text with a number."""

from typing import Any

from liquid import RenderContext, is_undefined
from liquid.ast import Node
from liquid.builtin.expressions import FilteredExpression, Identifier, LoopExpression, Path, logical
from liquid.builtin.expressions.primitive import Blank
from liquid.expression import Expression

_COMPARISONS = (
    logical.EqExpression, logical.NeExpression, logical.LtExpression, logical.LeExpression, logical.GtExpression,
    logical.GeExpression,
)  # fmt: skip


def any_case(value: Any) -> Any:
    """Variables whose members are found in any letter case."""
    if isinstance(value, dict):
        return _AnyCase({key: any_case(each) for key, each in value.items()})
    return [any_case(each) for each in value] if isinstance(value, list) else value


def adapt(part: Node | Expression) -> None:
    """Change one part of a parsed template. Its own names are put in lower case, as the given ones are."""
    if isinstance(name := getattr(part, "name", None), Identifier):  # assign, capture and the like
        setattr(part, "name", Identifier(name.lower(), token=name.token))  # noqa: B010
    elif isinstance(part, LoopExpression):
        part.identifier = part.identifier.lower()
    elif isinstance(part, Path) and isinstance(root := part.path[0], str):
        part.path[0] = root.lower()
    elif isinstance(part, FilteredExpression):
        for each in part.filters or ():
            each.name = each.name.lower()
    elif isinstance(part, _COMPARISONS):
        part.left, part.right = _Operand(part.left, part.right), _Operand(part.right, part.left)


class _AnyCase(dict[str, Any]):
    def __missing__(self, wanted: object) -> Any:
        for key, value in self.items():
            if key.lower() == str(wanted).lower():
                return value
        raise KeyError(wanted)


class _Operand(Expression):
    """Text and a whole number are compared as numbers if the text is one, else as texts. nil and false are blank."""

    def __init__(self, own: Expression, other: Expression) -> None:
        super().__init__(own.token)
        self._own, self._other = own, other

    def evaluate(self, context: RenderContext) -> object:
        own, other = self._own.evaluate(context), self._other.evaluate(context)
        if isinstance(other, Blank) and (own is None or own is False or is_undefined(own)):
            return ""
        if type(other) is int and isinstance(own, str) and own.isdecimal():
            return int(own)
        if type(own) is int and isinstance(other, str) and not other.isdecimal():
            return str(own)
        return own

    def children(self) -> list[Expression]:
        return [self._own]
