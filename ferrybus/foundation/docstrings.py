"""The docstrings under a class's attributes, which Python keeps only in the source."""

import ast
import inspect
from functools import cache
from itertools import pairwise


def attribute_docstring(cls: type, name: str) -> str | None:
    """From the nearest class that declares the attribute."""
    owner = next((base for base in cls.__mro__ if name in inspect.get_annotations(base)), cls)
    return _docstrings_in(owner).get(name)


@cache
def _docstrings_in(cls: type) -> dict[str, str]:
    try:
        source = inspect.getsource(cls)
        # A nested class is indented, and its texts may not be.
        tree = ast.parse(f"if True:\n{source}" if source[0].isspace() else source)
    except (OSError, TypeError, SyntaxError):  # made at run time, or its file has changed since
        return {}
    body = next((node.body for node in ast.walk(tree) if isinstance(node, ast.ClassDef)), [])
    found = {}
    for pair in pairwise(body):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                found[name] = inspect.cleandoc(text)
    return found
