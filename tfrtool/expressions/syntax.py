"""Parses an expression, and rejects any Python syntax that the expression language doesn't support."""

from __future__ import annotations

import ast
import keyword
import os
import re
import warnings
from copy import deepcopy
from types import EllipsisType
from typing import Any

from tfrtool.errors import UsageError
from tfrtool.wording import choices

MAX_DEPTH = 100
MAX_DIGITS = 18  # Of `round`. An int64 can't be rounded to a higher power of ten.

RECORD_NAMES = ("_record", "_file", "_bytes")  # They describe the record. In backticks, they name features.

CONVERSIONS = ("abs", "int", "float", "str")
NUMBER_FUNCTIONS = ("log", "log1p", "exp", "sqrt", "round", "floor", "ceil", "hour", "weekday")
TEXT_TESTS = ("startswith", "endswith", "contains", "matches")
TEXT_FUNCTIONS = ("lower", "upper", "strip", "replace", "split", "chars")
REDUCTIONS = ("sum", "min", "max", "mean", "any", "all")
FUNCTIONS = (
    "len", "has", *REDUCTIONS, "concat", "coalesce", "values", "join", *CONVERSIONS,
    *NUMBER_FUNCTIONS, "clip", "time", "hash", "lookup", *TEXT_TESTS, *TEXT_FUNCTIONS,
)  # fmt: skip
# What a function takes, if that is not just one value.
_ARGUMENTS = {
    **dict.fromkeys(TEXT_TESTS, "a value and some quoted text"),
    **dict.fromkeys(("min", "max"), "one or more values"),
    **dict.fromkeys(("concat", "coalesce"), "two or more values"),
    "has": "a feature's name",
    "strip": "a value and, optionally, the quoted characters to remove",
    "split": "a value and, optionally, a quoted separator that is not empty",
    "join": "a list of texts and, optionally, the quoted text to put between them",
    "replace": "a value, the quoted text to find, which can't be empty, and the quoted text to put in its place",
    "round": f"a value and, optionally, a number of digits from -{MAX_DIGITS} to {MAX_DIGITS}",
    "clip": "a value, its lowest limit and its highest",
    "lookup": "a value, a quoted path and, optionally, the number for values that the file lacks",
}

_LOGIC = ast.And | ast.Or | ast.Not
_ARITHMETIC = ast.USub | ast.UAdd | ast.Add | ast.Sub | ast.Mult | ast.Div | ast.FloorDiv | ast.Mod | ast.Pow
_OPERATORS = _LOGIC | _ARITHMETIC | ast.Eq | ast.NotEq | ast.Lt | ast.LtE | ast.Gt | ast.GtE | ast.In | ast.NotIn
_OPERATOR_HINTS = {
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.Invert: "not",
    ast.BitXor: "**",
    ast.Is: "has()",
    ast.IsNot: "has()",
}
_STRING_OR_QUOTED_NAME = r"""("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')|`([^`]*)`"""
_BACKTICKS = "a name with / or other punctuation in it goes in backticks, as in `image/class/label`"
_SYNTAX_HINTS = {
    r"""['"][A-Za-z]:\\""": "write a Windows path with forward slashes, as in 'C:/data/words.txt'",
    r"&&|\|\||![^=]": "use `and`, `or` and `not`",
    "[^=!<>]=[^=]": "to compare, use ==",
    "/": _BACKTICKS,
}

_CONSTRUCT_NAMES = {
    ast.Lambda: "a lambda",
    ast.ListComp: "a list comprehension",
    ast.SetComp: "a set comprehension",
    ast.DictComp: "a dict comprehension",
    ast.GeneratorExp: "a generator expression (... for ... in ...)",
    ast.Dict: "a dict",
    ast.JoinedStr: "an f-string",
    ast.NamedExpr: "assignment with :=",
    ast.Starred: "unpacking with *",
    ast.Await: "`await`",
    ast.Yield: "`yield`",
    ast.YieldFrom: "`yield from`",
}


def _construct_name(node: ast.expr) -> str:
    """Describe an unsupported piece of syntax in words that a user knows, such as "a lambda"."""
    match node:
        case ast.Call(keywords=[_, *_]):
            return "a keyword argument"
        case ast.Call(ast.Attribute(attr=name)):
            return f"the method .{name}()"
        case ast.Call(ast.Lambda()):
            return "a lambda"
        case ast.Call():
            return "calling anything other than a function's name"
        case ast.Constant(complex()):
            return "a complex number"
        case ast.Constant():
            return "an ellipsis (...)"
    return _CONSTRUCT_NAMES.get(type(node), "this Python syntax")


class Expression:
    """A parsed and validated expression. Invalid text raises `UsageError`.

    `tree` is a Python syntax tree with only the nodes that `evaluation` handles. In it, text constants are bytes, and a
    list of constants is one `Constant` that holds a tuple. `reads` has the names of all the features used, and `needs`
    has those of them that the expression doesn't test with `has()`. `may_lack` has those that it does test.
    `record_names` has the names in `reads`, such as `_file`, that describe the record and are not features.
    """

    functions: tuple[str, ...] = FUNCTIONS

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise UsageError(
                "an expression is text, as in 'label == 1'; to filter with a function, "
                "use map and return None for the records to drop"
            )
        self.text = text
        self.reads: set[str] = set()
        self.needs: dict[str, None] = {}  # Used as an ordered set.
        self._quoted: list[str] = []
        self._optional: set[str] = set()
        self._bare: set[str] = set()  # The names that are used without backticks.
        source = re.sub(_STRING_OR_QUOTED_NAME, self._replace_backticks, text.strip().replace("\n", " ")).strip()
        self._source = source
        try:
            with warnings.catch_warnings(action="ignore"):  # Python warns of `\d` in a regex, but keeps it as it is.
                tree = ast.parse(source, mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            cause = getattr(
                error, "msg", "it is nested too deeply" if isinstance(error, RecursionError | MemoryError) else error
            )
            hint = next((hint for pattern, hint in _SYNTAX_HINTS.items() if re.search(pattern, source)), "")
            raise self._error(f"{cause}; {hint}" if hint else str(cause)) from None
        self.tree = self._checked(tree, 1)
        self.may_lack = tuple(sorted(self._optional))
        self.record_names = frozenset(self._bare.intersection(RECORD_NAMES))
        if both := self.record_names & {*self._quoted, *self._optional}:
            name = min(both)
            raise self._error(f"{name} describes the record; for a feature of that name, write `{name}` everywhere")
        self.needs = {name: None for name in self.needs if name not in self._optional | self.record_names}

    def _replace_backticks(self, match: re.Match[str]) -> str:
        """Replace a name in backticks with a placeholder that Python can parse.

        String literals are left as they are.
        """
        if match[1]:
            return match[1]
        self._quoted.append(match[2])
        return f" _tfrtool_quoted_{len(self._quoted) - 1} "

    def _error(self, cause: str) -> UsageError:
        shown = self.text if len(self.text) < 80 else self.text[:77] + "..."
        return UsageError(f"can't read the expression {shown!r}: {cause}")

    def _checked(self, node: ast.expr, depth: int) -> ast.expr:
        """Validate a node and its children, note the features they read, and return the simplified node."""
        if depth > MAX_DEPTH:
            raise self._error(f"it is nested over the limit of {MAX_DEPTH} deep")

        def inner(child: ast.expr) -> ast.expr:
            return self._checked(child, depth + 1)

        for operator in [*getattr(node, "ops", ()), *filter(None, [getattr(node, "op", None)])]:
            if not isinstance(operator, _OPERATORS):
                instead = _OPERATOR_HINTS.get(type(operator))
                hint = f"; use {instead}" if instead else ""
                raise self._error(f"it has an operator that is not supported{hint}")
        match node:
            case ast.Name(id=name):
                if not self._source.isascii():
                    # Python normalises names, so the micro sign would become a Greek mu. Feature names are exact.
                    name = ast.get_source_segment(self._source, node) or name
                quoted = re.fullmatch(r"_tfrtool_quoted_(\d+)", name)
                if quoted and int(quoted[1]) < len(self._quoted):
                    name = self._quoted[int(quoted[1])]
                else:
                    self._bare.add(name)
                self.reads.add(name)
                self.needs[name] = None
                return ast.Name(name)
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
                return inner(ast.Constant(-number))
            case ast.Constant(int() as number) if not -(2**63) <= number < 2**64:
                raise self._error("it has an integer that doesn't fit in 64 bits")
            case ast.Constant(str() as text):
                return ast.Constant(text.encode(errors="surrogatepass"))
            case ast.Constant(int() | float() | bytes()):
                return node
            case ast.Constant(None):
                raise self._error("None is not a value; use has(name) to test whether a feature is present")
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
            case ast.Slice(start, stop, step):
                start, stop, step = (part and inner(part) for part in (start, stop, step))
                if step and not (isinstance(step, ast.Constant) and isinstance(step.value, int) and step.value):
                    raise self._error("the step of a slice must be a whole number other than 0")
                if isinstance(step, ast.Constant) and isinstance(step.value, int) and step.value >= 2**63:
                    raise self._error("the step of a slice must fit in an int64")
                return ast.Slice(start, stop, step)
            case ast.Subscript(value, ast.Constant(None | EllipsisType()) as part):
                return ast.Subscript(inner(value), ast.Tuple([part]))
            case ast.Subscript(value, ast.Tuple(parts)):
                if sum(_is_constant(part, ...) for part in parts) > 1:
                    raise self._error("an index can have only one ellipsis (...)")
                target = inner(value)
                parts = [part if _is_constant(part, None) or _is_constant(part, ...) else inner(part) for part in parts]
                self._check_lists(parts)
                return ast.Subscript(target, ast.Tuple(parts))
            case ast.Subscript(value, index):
                return ast.Subscript(inner(value), inner(index))
            case ast.Call(ast.Attribute(value, name), arguments, []) if name in TEXT_TESTS + TEXT_FUNCTIONS:
                return self._call(name, list(map(inner, [value, *arguments])))
            case ast.Call(ast.Name("has"), [ast.Constant(str() as name)], []):
                self.reads.add(name)
                return self._call("has", [ast.Name(name)])
            case ast.Call(ast.Name(name), arguments, []):
                return self._call(name, list(map(inner, arguments)))
            case ast.Call(ast.Name(name), [argument], [ast.keyword("axis", axis)]) if name in REDUCTIONS:
                call = ast.Call(ast.Name(name), [inner(argument)], [ast.keyword("axis", axis := inner(axis))])
                if not isinstance(axis, ast.Constant) or set(map(type, axes_of(call) or ())) != {int}:
                    raise self._error("an axis is a whole number, or several in brackets, as in axis=(0, 1)")
                return call
            case ast.Attribute():
                raise self._error(f"there are no attributes; {_BACKTICKS}")
        raise self._error(f"{_construct_name(node)} is not supported")

    def _check_lists(self, parts: list[ast.expr]) -> None:
        """Refuse an index in which NumPy would pair up lists of positions, or move a list's axis to the front."""
        lists = sum(bool(listed_positions(part)) for part in parts)
        picking = [
            at
            for at, part in enumerate(parts)
            if not (isinstance(part, ast.Slice) or _is_constant(part, None) or _is_constant(part, ...))
        ]
        if lists > 1 or (lists and picking[-1] - picking[0] >= len(picking)):
            raise self._error("pick a list of positions in an index of its own, as in x[0][:, [0, 2]]")

    def _constants(self, items: list[ast.expr]) -> ast.expr:
        """Fold a list literal into one constant. The items must be all numbers or all text."""
        values = tuple(item.value for item in items if isinstance(item, ast.Constant))
        is_numbers = all(isinstance(value, int | float) for value in values)
        if len(values) < len(items) or not (is_numbers or all(isinstance(value, bytes) for value in values)):
            raise self._error(
                "a list must hold only numbers, or only quoted text; concat() makes a list of other values"
            )
        integers = [value for value in values if isinstance(value, int)]
        if integers and min(integers) < 0 and max(integers) >= 2**63:
            raise self._error("a list can't hold both negative numbers and integers from 2**63 up")
        return ast.Constant(values)  # type: ignore[arg-type]

    def _call(self, name: str, arguments: list[ast.expr]) -> ast.expr:
        """Check a function's name and arguments, and return the node for the call."""
        if name not in self.functions:
            if (name, len(arguments)) in (("count", 0), ("std", 1)):
                raise self._error(f"{name}() goes over the whole data set, so only `tfrtool verify --expect` takes it")
            raise self._error(f"there is no function {name!r}{choices(name, self.functions)}")
        if not _accepts(name, arguments):
            raise self._error(f"{name}() takes {_ARGUMENTS.get(name, 'one value')}")
        if name == "has":
            self._optional |= names_read(arguments[0])
        return ast.Call(ast.Name(name), arguments, [])


def _accepts(name: str, arguments: list[ast.expr]) -> bool:
    """Whether a function can be called with these arguments."""
    match name, arguments:
        case "has", [argument]:
            return isinstance(argument, ast.Name)
        case _, [_, ast.Constant(bytes())] if name in (*TEXT_TESTS, "join"):
            return True
        case "strip", [_, ast.Constant(bytes() as characters)]:
            return characters.decode(errors="ignore").encode() == characters
        case ("split", [_, ast.Constant(bytes() as text)]) | (
            "replace",
            [_, ast.Constant(bytes() as text), ast.Constant(bytes())],
        ):
            return bool(text)
        case "lookup", [_, ast.Constant(bytes() as path), *default]:
            return len(default) < 2 and bool(path) and b"\0" not in path
        case "round", [_, ast.Constant(int() as digits)]:
            return abs(digits) <= MAX_DIGITS
        case ("clip", [_, _, _]) | ("min" | "max" | "concat" | "coalesce", [_, _, *_]):
            return True
        case _, [_]:
            return name not in _ARGUMENTS or name in ("min", "max", "strip", "split", "round", "join")
    return False


def _is_constant(node: ast.expr, value: object) -> bool:
    return isinstance(node, ast.Constant) and node.value is value


def axes_of(call: ast.Call) -> tuple[int, ...] | None:
    """The axes that a reduction names, as in `mean(x, axis=0)`, or None if it names none."""
    if not call.keywords:
        return None
    axis: Any = getattr(call.keywords[0].value, "value", None)
    return axis if isinstance(axis, tuple) else (axis,)


def listed_positions(part: ast.expr | None) -> list[int]:
    """The positions in a part of an index such as the `[0, 2]` of `x[:, [0, 2]]`. Any other part has none."""
    values: Any = part.value if isinstance(part, ast.Constant) else None
    is_listed = isinstance(values, tuple) and all(type(value) is int and value < 2**63 for value in values)
    return list(values) if is_listed else []


def index_parts(index: ast.expr, rank: int) -> list[ast.expr | None]:
    """The parts of an index into an array of `rank` axes. None is a new axis, and `...` is replaced with slices."""
    written = index.elts if isinstance(index, ast.Tuple) else [index]
    used = sum(not (_is_constant(part, None) or _is_constant(part, ...)) for part in written)
    parts: list[ast.expr | None] = []
    for part in written:
        if _is_constant(part, ...):
            parts += [ast.Slice()] * (rank - used)
        else:
            parts.append(None if _is_constant(part, None) else part)
    return parts


def lookup_paths(tree: ast.expr) -> list[str]:
    """Return the paths of the files that the `lookup` calls in an `Expression.tree` read, each once."""
    paths = []
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Name("lookup"), [_, ast.Constant(bytes() as path), *_]):
                paths.append(os.fsdecode(path))
    return list(dict.fromkeys(paths))


def names_read(tree: ast.expr) -> set[str]:
    """Return the names of the features that part of an `Expression.tree` reads."""
    functions = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in functions}


def source_text(tree: ast.expr) -> str:
    """Turn part of an `Expression.tree` back into text that a user could type."""

    def as_typed(value: object) -> object:
        if isinstance(value, tuple):
            return list(map(as_typed, value))
        return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value

    tree = deepcopy(tree)
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and (not node.id.isidentifier() or keyword.iskeyword(node.id)):
            node.id = f"`{node.id}`"
        elif isinstance(node, ast.Constant):
            node.value = as_typed(node.value)  # type: ignore[assignment]
    # Double quotes can be pasted into the single quotes that surround an expression in a shell.
    return re.sub(_STRING_OR_QUOTED_NAME, _double_quoted, ast.unparse(tree))


def _double_quoted(match: re.Match[str]) -> str:
    return f'"{match[0][1:-1]}"' if match[1] and '"' not in match[1] else match[0]


def split_assignment(text: str) -> tuple[str, str]:
    """Split the text `name = expression` into the name and the expression. The name may be in backticks."""
    match = re.fullmatch(r"\s*(?:`([^`]+)`|([^\s=!<>`]+))\s*=(?!=)(.*)", text, re.DOTALL)
    if re.match(r"\s*(?:`[^`]+`|[\w/]+)\[[^=]*\]\s*=(?!=)", text):
        raise UsageError(
            f"{text!r} sets part of a feature; set all of it, and choose positions with a list, as in "
            "'x = x * 2 if [1, 1, 0] else x'"
        )
    if not match or "://" in (match[2] or ""):  # The `=` is then in a URL's query, whose rest must not be shown.
        raise UsageError(f"{text!r} is not of the form 'name = expression'")
    return match[1] or match[2], match[3].strip()
