"""Reads an expression, and refuses all of Python's syntax that is not ours."""

from __future__ import annotations

import ast
import re
import warnings

from tfrtool.errors import UsageError
from tfrtool.wording import choices

MAX_DEPTH = 100

FUNCTIONS = ("len", "has", "sum", "min", "max", "mean", "abs", "int", "float", "str")
TEXT_TESTS = ("startswith", "endswith", "contains", "matches")

_LOGIC = ast.And | ast.Or | ast.Not
_ARITHMETIC = ast.USub | ast.UAdd | ast.Add | ast.Sub | ast.Mult | ast.Div | ast.FloorDiv | ast.Mod | ast.Pow
_OPERATORS = _LOGIC | _ARITHMETIC | ast.Eq | ast.NotEq | ast.Lt | ast.LtE | ast.Gt | ast.GtE | ast.In | ast.NotIn
_INSTEAD = {
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.Invert: "not",
    ast.BitXor: "**",
    ast.Is: "has()",
    ast.IsNot: "has()",
}
_STRING_OR_QUOTED_NAME = r"""("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')|`([^`]*)`"""
_BACKTICKS = "a name with / or other signs in it goes in backticks, as in `image/class/label`"
_SLIPS = {r"&&|\|\||![^=]": "use `and`, `or` and `not`", "[^=!<>]=[^=]": "to compare, use ==", "/": _BACKTICKS}


class Expression:
    """`tree` has only the nodes that `evaluation` knows. A list of constants is one Constant with a tuple."""

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise UsageError("an expression is text, as in 'label == 1'; for a function, use map and return None")
        self.text = text
        self.reads: set[str] = set()
        self.needs: dict[str, None] = {}  # What it reads, in order, but for names that `has` asks about.
        self._quoted: list[str] = []
        self._optional: set[str] = set()
        source = re.sub(_STRING_OR_QUOTED_NAME, self._set_aside, text.strip().replace("\n", " "))
        try:
            with warnings.catch_warnings(action="ignore"):  # About `\d` in a pattern, which is kept as it is.
                tree = ast.parse(source.strip(), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            cause = getattr(
                error, "msg", "it is nested too deeply" if isinstance(error, RecursionError | MemoryError) else error
            )
            hint = next((hint for slip, hint in _SLIPS.items() if re.search(slip, source)), "")
            raise self._refusal(f"{cause}; {hint}" if hint else str(cause)) from None
        self.tree = self._checked(tree, 1)
        self.needs = {name: None for name in self.needs if name not in self._optional}

    def _set_aside(self, match: re.Match[str]) -> str:
        if match[1]:
            return match[1]
        self._quoted.append(match[2])
        return f" _tfrtool_quoted_{len(self._quoted) - 1} "

    def _refusal(self, cause: str) -> UsageError:
        shown = self.text if len(self.text) < 80 else self.text[:77] + "..."
        return UsageError(f"can't read the expression {shown!r}: {cause}")

    def _checked(self, node: ast.expr, depth: int) -> ast.expr:
        if depth > MAX_DEPTH:
            raise self._refusal(f"it is nested over the limit of {MAX_DEPTH} deep")

        def inner(child: ast.expr) -> ast.expr:
            return self._checked(child, depth + 1)

        for operator in [*getattr(node, "ops", ()), *filter(None, [getattr(node, "op", None)])]:
            if not isinstance(operator, _OPERATORS):
                instead = _INSTEAD.get(type(operator))
                raise self._refusal("it has an operator that is not supported" + f"; use {instead}" * bool(instead))
        match node:
            case ast.Name(id=name):
                quoted = re.fullmatch(r"_tfrtool_quoted_(\d+)", name)
                name = self._quoted[int(quoted[1])] if quoted and int(quoted[1]) < len(self._quoted) else name
                self.reads.add(name)
                self.needs[name] = None
                return ast.Name(name)
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
                return inner(ast.Constant(-number))
            case ast.Constant(int() as number) if not -(2**63) <= number < 2**63:
                raise self._refusal("it has an integer that doesn't fit in 64 bits")
            case ast.Constant(str() as text):
                return ast.Constant(text.encode(errors="surrogatepass"))
            case ast.Constant(int() | float() | bytes()):
                return node
            case ast.Constant(None):
                raise self._refusal("None is not a value; ask has(name) instead")
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                return self._constants(list(map(inner, items)))
            case ast.BoolOp(op, values):
                return ast.BoolOp(op, list(map(inner, values)))
            case ast.UnaryOp(op, operand):
                return ast.UnaryOp(op, inner(operand))
            case ast.BinOp(left, op, right):
                return ast.BinOp(inner(left), op, inner(right))
            case ast.Compare(left, ops, rights):
                return ast.Compare(inner(left), ops, list(map(inner, rights)))
            case ast.IfExp(test, body, orelse):
                return ast.IfExp(inner(test), inner(body), inner(orelse))
            case ast.Subscript(value, index) if not isinstance(index, ast.Slice):
                return ast.Subscript(inner(value), inner(index))
            case ast.Call(ast.Attribute(value, name), arguments, []) if name in TEXT_TESTS:
                return self._call(name, list(map(inner, [value, *arguments])))
            case ast.Call(ast.Name("has"), [ast.Constant(str() as name)], []):
                return self._call("has", [inner(ast.Name(name))])
            case ast.Call(ast.Name(name), arguments, []):
                return self._call(name, list(map(inner, arguments)))
            case ast.Attribute():
                raise self._refusal(f"there are no attributes; {_BACKTICKS}")
        raise self._refusal(f"it has syntax that is not supported ({type(node).__name__})")

    def _constants(self, items: list[ast.expr]) -> ast.expr:
        values = tuple(item.value for item in items if isinstance(item, ast.Constant))
        is_numbers = all(isinstance(value, int | float) for value in values)
        if len(values) < len(items) or not (is_numbers or all(isinstance(value, bytes) for value in values)):
            raise self._refusal("a list holds only numbers, or only quoted text")
        return ast.Constant(values)  # type: ignore[arg-type]

    def _call(self, name: str, arguments: list[ast.expr]) -> ast.expr:
        match name, arguments:
            case "has", [ast.Name(feature)]:
                self._optional.add(feature)
            case "has", _:
                raise self._refusal("has() takes a feature's name")
            case _, [_, ast.Constant(bytes())] if name in TEXT_TESTS:
                pass
            case _ if name in TEXT_TESTS:
                raise self._refusal(f"{name}() takes a value and some quoted text")
            case _ if name not in FUNCTIONS:
                raise self._refusal(f"there is no function {name!r}{choices(name, FUNCTIONS + TEXT_TESTS)}")
            case "min" | "max", [_, _, *_]:
                pass
            case _ if len(arguments) != 1:
                raise self._refusal(f"{name}() takes one value")
        return ast.Call(ast.Name(name), arguments, [])


def split_assignment(text: str) -> tuple[str, str]:
    """The name and the expression of `name = expression`."""
    match = re.fullmatch(r"\s*(?:`([^`]+)`|([^\s=!<>`]+))\s*=(?!=)(.*)", text, re.DOTALL)
    if not match:
        raise UsageError(f"{text!r} is not of the form 'name = expression'")
    return match[1] or match[2], match[3].strip()
