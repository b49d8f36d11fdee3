"""Users' Liquid templates. Importing this loads the library, so do it only when there is a template."""

import time
from collections.abc import Callable, Iterator, Mapping, Sized
from functools import cache, wraps
from itertools import pairwise
from typing import Any

import regex
from liquid import BoundTemplate, Environment, RenderContext
from liquid.ast import Node
from liquid.builtin.expressions import FilteredExpression, StringLiteral, parse_primitive, tokenize
from liquid.builtin.expressions.primitive import RangeLiteral
from liquid.exceptions import LiquidError
from liquid.expression import Expression
from liquid.output import LimitedStringIO
from liquid.stream import TokenStream
from liquid.token import TOKEN_COMMA, TOKEN_COMMENT, TOKEN_OR, Token

from ferrybus.foundation.errors import FerrybusError, describe, suggest
from ferrybus.monitor.markup import quote_attributes
from ferrybus.monitor.template_dialect import adapt, any_case
from ferrybus.monitor.template_filters import DEADLINE, FILTERS

_SECONDS = 5.0
_LONGEST_RANGE = 10_000
_LARGEST = 6 * 2**20


class TemplateError(FerrybusError):
    def __init__(self, problem: str, source: str = "", token: Token | None = None) -> None:
        self.problem, self.line, self.column = problem, 0, 0
        if token and 0 <= token.start_index <= len(source):
            before = source[: token.start_index]
            self.line, self.column = before.count("\n") + 1, len(before) - before.rfind("\n")
        super().__init__(f"line {self.line}, column {self.column}: {problem}" if self.line else problem)


class _Limited(Environment):
    loop_iteration_limit = 200_000
    local_namespace_limit = 4 * _LARGEST
    output_stream_limit = _LARGEST
    suppress_blank_control_flow_blocks = False


class _ShortRange(RangeLiteral):
    """The library's limit is on loops alone, and comes after `reversed` has made a list."""

    __slots__ = ()

    def evaluate(self, context: RenderContext) -> range:
        numbers = super().evaluate(context)
        if numbers.stop - numbers.start > _LONGEST_RANGE:
            raise LiquidError(f"a range may have at most {_LONGEST_RANGE:,} numbers", token=self.token)
        return numbers


class Template:
    def __init__(self, source: str, *, is_html: bool) -> None:
        """Raises TemplateError for any mistake that shows without events."""
        self._source, environment = source, _environment(is_html)
        self._template = self._parse(environment)
        if is_html and (quoted := quote_attributes(source)) != source:
            self._source = quoted  # only now, so that a mistake is shown where the user wrote it
            self._template = self._parse(environment)

    def render(self, variables: Mapping[str, object]) -> str:
        DEADLINE.set(time.monotonic() + _SECONDS)
        try:
            named = any_case({name.lower(): value for name, value in variables.items()})
            output = LimitedStringIO(_LARGEST, newline="")  # the library's own would turn CR into LF
            self._template.render_with_context(RenderContext(self._template, globals=named), output)
            return output.getvalue()
        except TimeoutError:
            raise TemplateError(f"it took over {_SECONDS:g} s. Simplify its loops and patterns.") from None
        except Exception as error:
            raise self._explained(error) from None

    def _parse(self, environment: Environment) -> BoundTemplate:
        try:
            template = environment.from_string(self._source)
            _check_what_is_passed_over(self._source, environment)
            context = RenderContext(template)
            for part in [each for node in template.nodes for each in _parts(node, context)]:
                adapt(part)
                if isinstance(part, RangeLiteral):
                    part.__class__ = _ShortRange
                elif isinstance(part, FilteredExpression):
                    _check_filters(part, environment)
        except (LiquidError, RecursionError) as error:
            raise self._explained(error) from None
        return template

    def _explained(self, error: Exception) -> TemplateError:
        if not isinstance(error, LiquidError):
            return TemplateError(describe(error))
        token = error.token
        if token is None or token.start_index < 0:  # the end came too soon
            is_early_end = "end of" in str(error.message) or "eof" in str(error.message).lower()
            token = Token("", "", len(self._source.rstrip()), "") if is_early_end else None
        problem = str(error.message)[:300]
        return TemplateError(problem if problem.endswith((".", "?")) else f"{problem}.", self._source, token)


@cache
def _environment(is_html: bool) -> Environment:
    environment = _Limited(autoescape=is_html)
    for tag in ("include", "render"):
        del environment.tags[tag]
    filters = environment.filters | FILTERS
    if not is_html:  # nothing is escaped when it is put out, so `escape` must do it
        filters |= dict.fromkeys(("escape", "h"), environment.filters["escape"])
    environment.filters = {name: _bounded(each) for name, each in filters.items()}
    return environment


def _bounded(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        if time.monotonic() > DEADLINE.get():
            raise TimeoutError
        result = function(*arguments, **options)
        if isinstance(result, Sized) and len(result) > _LARGEST:
            raise LiquidError("a filter's result is too large", token=None)
        return result

    return call


def _parts(node: Node, context: RenderContext) -> Iterator[Node | Expression]:
    yield node
    waiting = list(node.expressions())
    while waiting:
        yield (expression := waiting.pop())
        waiting += expression.children()
    for child in node.children(context, include_partials=False):
        yield from _parts(child, context)


def _check_what_is_passed_over(source: str, environment: Environment) -> None:
    """The library drops the rest of a `when` that it cannot read, and lets `endcomment` end within another tag."""
    for tag, token in pairwise(environment.tokenizer()(source)):
        if token.kind == TOKEN_COMMENT and token.value.rfind("{%") > token.value.rfind("%}"):
            raise LiquidError("a '{%' in this comment is not closed. Add '%}', or remove it", token=tag)
        if tag.is_tag("when"):
            values = TokenStream(tokenize(token.value, parent_token=token))
            parse_primitive(environment, values)
            while values.current.kind in (TOKEN_COMMA, TOKEN_OR):
                next(values)
                parse_primitive(environment, values)
            values.expect_eos()


def _check_filters(expression: FilteredExpression, environment: Environment) -> None:
    for each in expression.filters or ():
        if each.name not in environment.filters:
            hint = suggest(each.name, environment.filters)
            hint = hint if hint.startswith("Did") else "Use Liquid's standard filters, or match_first."
            raise LiquidError(f"there is no filter '{each.name}'. {hint}", token=each.token)
        if each.name == "date" and not each.args:
            raise LiquidError("date needs a pattern, such as date: 'yyyy-MM-dd HH:mm:ss'", token=each.token)
        for argument in each.args if each.name == "match_first" else ():
            if isinstance(argument.value, StringLiteral):
                try:
                    regex.compile(argument.value.value)
                except regex.error as error:
                    raise LiquidError(f"this pattern is wrong: {error}", token=argument.value.token) from None
