# SPDX-License-Identifier: Apache-2.0
"""Compares two formulas with Math-Verify. Imported by the worker only."""

import logging
import re
from typing import Any

import sympy
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, latex2sympy
from math_verify import verify
from math_verify.grader import should_treat_as_complex
from sympy.parsing import sympy_parser

_ATOM = re.compile(r"[-+]?[\d.]+(?:[eE][-+]?\d+)?|[^\W_]\w*")
_MAX_EXPONENT = 10_000
_DIGITS = 40


def prepare() -> None:
    """Closes SymPy's way to `eval`, and pays for the lazy imports and parser tables that every child would."""
    logging.disable(logging.WARNING)
    stringify = sympy_parser.stringify_expr

    def atoms_only(text: str, *rest: Any) -> str:
        # Every string that `sympify` or `parse_expr` evaluates comes through here. One name calls nothing.
        if not _ATOM.fullmatch(text):
            raise ValueError("Only a numeral or a name may be evaluated.")
        return str(stringify(text, *rest))

    sympy_parser.stringify_expr = atoms_only
    for said, truth in [
        (r"\frac{\sqrt{2}}{2}+2^{-3}", r"0.125+\frac{1}{\sqrt{2}}"),
        (r"(x+1)^{2}\pi", r"\pi(x^{2}+2x+1)"),
        (r"\sin(2x)", r"2\sin(x)\cos(x)"),
        (r"y=2x+1", r"2y-4x=2"),
        (r"(1,2]", r"1<x\le 2"),
    ]:
        if not _compare(said, truth, 0.0):
            raise RuntimeError(f"Math-Verify finds {said} unequal to {truth}: install the locked version.")


def equivalent(said: str, truth: str, rel_tol: float) -> bool:
    try:
        return _compare(said, truth, rel_tol)
    except (ImportError, OSError):  # ours, so it must give no verdict
        raise
    except Exception:  # the parser raises bare Exception; MemoryError and RecursionError are the formula's too
        return False


def _compare(said: str, truth: str, rel_tol: float) -> bool:
    real = not should_treat_as_complex(f"{said} {truth}")
    answer, gold = _parse(said, real), _parse(truth, real)
    if _explodes(answer) and not _explodes(gold):
        return False
    if isinstance(answer, sympy.Eq) and isinstance(gold, sympy.Expr):
        # Math-Verify would take the right side of any equation.
        if not answer.lhs.is_Symbol and not isinstance(answer.lhs, sympy.core.function.AppliedUndef):
            if not _agree(answer.lhs, answer.rhs, 0.0):
                return False
        answer = answer.rhs
    if isinstance(gold, sympy.Eq) and gold.lhs.is_Symbol and isinstance(answer, sympy.Expr):
        gold = gold.rhs
    if _is_scalar(answer) and _is_scalar(gold):
        # Math-Verify's tolerance is absolute, so it takes any two tiny values as equal.
        if answer.is_number and gold.is_number:
            rounded = "." in said + truth or answer.is_Rational or gold.is_Rational
            irrational = answer.doit().is_rational != gold.doit().is_rational
            whole = answer.is_Integer or gold.is_Integer
            return _agree(answer, gold, max(rel_tol, 5e-6) if rounded and irrational and not whole else rel_tol)
        if not _agree(answer, gold, 0.0):
            return False
    return bool(
        verify(gold, answer, numeric_precision=_DIGITS, allow_set_relation_comp=True, timeout_seconds=None)  # type: ignore[arg-type]
    )


def _parse(text: str, real: bool) -> Any:
    # Decimals become exact, or they would be rounded to six places.
    text = re.sub(r"(\d*)\.(\d+)", lambda m: rf"(\frac{{{int(m[1] + m[2])}}}{{{10 ** len(m[2])}}})", text)
    # The parser would read x(x+1) as a function call, and 2(1/2) as a mixed number.
    text = re.sub(r"(\\pi|(?<![\\a-zA-Z_])[a-eijkm-z]|(?<![_^\d])\d+) ?\(", r"\1\\cdot(", text)
    parsed = latex2sympy(
        text, is_real=real, normalization_config=None, conversion_config=ConversionConfig(lowercase_symbols=False)
    )
    return parsed.xreplace({symbol: sympy.I for symbol in parsed.free_symbols if not real and symbol.name == "i"})


def _explodes(expression: Any) -> bool:
    """Spots a huge power or factorial, innermost first, to spare the CPU that the time limit would let it burn."""
    for node in sympy.postorder_traversal(expression):
        if isinstance(node, sympy.Pow | sympy.factorial) and node.args[-1].is_number:
            if abs(node.args[-1].evalf()) > _MAX_EXPONENT:
                return True
    return False


def _is_scalar(expression: Any) -> bool:
    return isinstance(expression, sympy.Expr) and not expression.is_Matrix and not expression.has(sympy.oo, -sympy.oo)


def _agree(answer: Any, gold: Any, rel_tol: float) -> bool:
    """Whether the two have one value at a fixed point: a quick way to refuse, ahead of `simplify`."""
    symbols = sorted(answer.free_symbols | gold.free_symbols, key=str)
    point = {symbol: sympy.Rational(37 + 14 * at, 101) for at, symbol in enumerate(symbols)}
    left, right = (side.doit().subs(point) for side in (answer, gold))
    if not (left.is_number and right.is_number):
        return bool(symbols)
    gap = abs((left - right).evalf(_DIGITS, maxn=400))
    if rel_tol:
        return bool(gap <= sympy.Rational(str(rel_tol)) * abs(right.evalf(_DIGITS)))
    if left.is_Rational and right.is_Rational:
        return bool(left == right)
    return bool(gap <= (abs(right.evalf(_DIGITS)) or 1) * sympy.Rational(1, 10**100))
