"""Reads the limits that Maui was compiled with from its C headers, msched-common.h and msched.h."""

import ast
import operator
import re
from collections.abc import Callable, Iterator
from contextlib import suppress

from jobtide.model.observations import Observation
from jobtide.parsing.format import Format, Framing, Snapshot
from jobtide.parsing.limits import bounded
from jobtide.schedulers.maui.settings import Copy

# A copy from a web page contains table borders and line numbers.
_DIRECTIVE = re.compile(r"^[ \t|\d]{0,40}#[ \t]*(\w+)[ \t]*(\w*)(.*)", re.MULTILINE)
_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)|//[^\n]*", re.DOTALL)
_LIMIT = re.compile(r"M?MAX_\w+")
_ARITHMETIC = re.compile(r"(?:[ ()<>*/+-]|(?:0x[\da-f]+|\d+|[a-z_]\w*)\b)++", re.ASCII | re.IGNORECASE)
_OPERATORS: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.LShift: lambda number, bits: number << min(bits, 64),
    ast.RShift: operator.rshift,
}


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    macros = _macros(_COMMENT.sub(" ", snapshot.text.replace("\xa0", " ").replace("\\\n", " ")))
    numbers: dict[str, int] = {}
    for _ in range(8):  # a macro may refer to one that is defined below it
        for name, body in macros.items():
            with suppress(SyntaxError, ValueError, KeyError, ZeroDivisionError):
                numbers[name] = _evaluate(ast.parse(body, mode="eval").body, numbers)
    limits = {name: str(numbers[name]) for name in macros if name in numbers and _LIMIT.fullmatch(name)}
    if not limits and not snapshot.resumed:
        raise ValueError("no limit such as #define MAX_MNODE 5120")
    yield Copy("limit", limits, snapshot.as_of)


def _macros(text: str) -> dict[str, str]:
    """Returns the macros that a compiler would define if it were given no options."""
    macros: dict[str, str] = {}
    taken: list[bool] = []
    for directive, name, rest in _DIRECTIVE.findall(text):
        if directive in ("ifdef", "ifndef"):
            taken.append((name in macros) == (directive == "ifdef"))
        elif directive == "if":
            taken.append(name != "0" and (name != "defined" or rest.strip("() |") in macros))
        elif directive in ("else", "elif") and taken:
            taken[-1] = not taken[-1]
        elif directive == "endif" and taken:
            taken.pop()
        elif directive == "undef" and all(taken):
            macros.pop(name, None)
        elif directive == "define" and all(taken):
            body = re.sub(r"(?<=[\da-f])[UL]+\b", "", rest.strip(" \t|"))
            macros[name] = body if len(body) <= 100 and _ARITHMETIC.fullmatch(body) and rest[0] != "(" else ""
    return macros


def _evaluate(node: ast.expr, numbers: dict[str, int]) -> int:
    if isinstance(node, ast.Constant) and isinstance(node.value, int):
        return bounded(node.value)
    if isinstance(node, ast.Name):
        return numbers[node.id]
    if isinstance(node, ast.BinOp):
        return bounded(_OPERATORS[type(node.op)](_evaluate(node.left, numbers), _evaluate(node.right, numbers)))
    raise ValueError("not a whole number")


_SIGNATURE = re.compile(rb"#(?:[ \t]|\xc2\xa0)*define(?:[ \t]|\xc2\xa0)+(?:MAX_M|MMAX_)(?:NODE|TASK|JOB|CLASS)\b")
FORMAT = Format("maui-header", "maui", _SIGNATURE, parse, Framing.LISTING, is_complete=bool, dated_by_file=True)
