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

from taco_reward.answers.formulas import INTERSECTION, UNION, operations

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
    for prediction, ground_truth in [
        (r"0.125+\frac{1}{\sqrt{2}}", r"\frac{\sqrt{2}}{2}+2^{-3}"),
        (r"(x+1)^{2}\pi", r"\pi(x^{2}+2x+1)"),
        (r"\sin(2x)", r"2\sin(x)\cos(x)"),
        (r"y=2x+1", r"2y-4x=2"),
        (r"(1,2]", r"1<x\le 2"),
    ]:
        if not _compare(prediction, ground_truth, 0.0):
            raise RuntimeError(f"Math-Verify finds {prediction} unequal to {ground_truth}: install the locked version.")


def equivalent(prediction: str, ground_truth: str, rel_tol: float) -> bool:
    try:
        return _compare(prediction, ground_truth, rel_tol)
    except (ImportError, OSError):  # ours, so it must give no verdict
        raise
    except Exception:  # the parser raises bare Exception; MemoryError and RecursionError are the formula's too
        return False


def _compare(prediction: str, ground_truth: str, rel_tol: float) -> bool:
    """Math-Verify's verdict, less what it would accept that a policy could exploit."""
    real = not should_treat_as_complex(f"{prediction} {ground_truth}")
    answer, gold = _parse(prediction, real), _parse(ground_truth, real)
    if _explodes(answer) and not _explodes(gold):
        return False
    is_relation = isinstance(answer, sympy.Rel | sympy.And)
    if is_relation and (_is_solved(gold) or isinstance(gold, sympy.Interval)) and not _is_solved(answer):
        return False  # 2x > 6 for x > 3
    if isinstance(answer, sympy.And) and isinstance(gold, sympy.And) and _is_solved(gold):
        return bool(answer.free_symbols == gold.free_symbols and answer.as_set() == gold.as_set())
    if isinstance(gold, sympy.Rel) and not gold.free_symbols and answer.atoms() != gold.atoms():
        return False  # any two true statements are equivalent: 1 + 1 = 2 for 2 + 3 = 5
    if isinstance(gold, sympy.Tuple | sympy.Interval) and isinstance(answer, sympy.FiniteSet) and _is_system(answer):
        answer = sympy.Tuple(*(it.rhs for it in sorted(answer.args, key=lambda it: str(it.lhs))))  # y = 2, x = 1
    unknowns = {str(symbol).partition("_")[0] for symbol in answer.free_symbols | gold.free_symbols}
    if len(unknowns) == 1 and not ("_" in prediction and "_" in ground_truth):  # if both are numbered, that may count
        answer, gold = _as_roots(answer), _as_roots(gold)
    if isinstance(answer, sympy.Eq) and isinstance(gold, sympy.Expr):
        # Math-Verify would take the right side of any equation.
        if not _is_name(answer.lhs) and not _agree(answer.lhs, answer.rhs, 0.0):
            return False
        answer = answer.rhs
    if isinstance(gold, sympy.Eq) and isinstance(answer, sympy.Expr):
        if not _is_name(gold.lhs):  # 5 for x + y = 5
            return False
        gold = gold.rhs
    extra_work = operations(prediction.rpartition("=")[2]) > operations(ground_truth.rpartition("=")[2])
    if _is_scalar(answer) and _is_scalar(gold):
        if answer.is_number and gold.is_number:
            return _same_constant(answer, gold, rel_tol, "." in prediction + ground_truth, extra_work)
        if gold.is_number or not _agree(answer, gold, 0.0):  # sin²x + cos²x restates the problem whose answer is 1
            return False
    elif extra_work and not (answer.free_symbols or gold.free_symbols or "\\sqrt" in ground_truth):  # as in (1 + 1, 3)
        return False
    if isinstance(gold, sympy.FiniteSet) and (
        _is_bare_list(ground_truth, gold) or ("=" not in prediction and _is_system(gold))
    ):
        gold = sympy.Tuple(*gold._unsorted_args)  # its order may be the answer
    elif (isinstance(gold, sympy.FiniteSet) and _is_ordered(answer)) or (
        prediction.startswith("\\{") and _is_ordered(gold)
    ):
        return False
    return bool(
        verify(gold, answer, numeric_precision=_DIGITS, allow_set_relation_comp=True, timeout_seconds=None)  # type: ignore[arg-type]
    )


def _same_constant(answer: Any, gold: Any, rel_tol: float, has_decimal: bool, extra_work: bool) -> bool:
    """By relative error. Math-Verify's tolerance is absolute, so it takes any two tiny values as equal."""
    ours, theirs = answer.doit(), gold.doit()
    one_is_rounded = bool(ours.is_rational) != bool(theirs.is_rational) and not (ours.is_Integer or theirs.is_Integer)
    # 17 × 23 restates the problem. A closed form, such as 1 + √2 for 2.414214, does not.
    if extra_work and (ours.is_rational or not theirs.is_rational or sympy.simplify(ours).is_rational):
        return False
    if one_is_rounded and (has_decimal or answer.is_Rational or gold.is_Rational):
        rel_tol = max(rel_tol, 5e-6)
    return _agree(answer, gold, rel_tol)


def _is_name(expression: Any) -> bool:
    return isinstance(expression, sympy.Symbol | sympy.core.function.AppliedUndef)


def _is_solved(relation: Any) -> bool:
    """Whether it has one unknown, alone on its side."""
    if isinstance(relation, sympy.And):
        return all(map(_is_solved, relation.args))
    if not isinstance(relation, sympy.Rel) or len(relation.free_symbols) != 1:
        return False
    return any(one.is_Symbol and not other.free_symbols for one, other in (relation.args, relation.args[::-1]))


def _is_ordered(expression: Any) -> bool:
    return isinstance(expression, sympy.Tuple | sympy.Interval)


def _is_system(parsed: Any) -> bool:
    """Whether it gives several unknowns ("x = 1, y = 2"), and not the roots of one ("x_1 = 1, x_2 = 2")."""
    return len({str(it.lhs).partition("_")[0] for it in parsed.args if isinstance(it, sympy.Eq)}) > 1


def _as_roots(parsed: Any) -> Any:
    """The set {1, 3} for "x = 1, x = 3" and for "x_1 = 1, x_2 = 3". Anything else stays as it is."""
    if isinstance(parsed, sympy.FiniteSet) and all(isinstance(it, sympy.Eq) and it.lhs.is_Symbol for it in parsed.args):
        return parsed.func(*(it.rhs for it in parsed.args))
    return parsed


def _is_bare_list(latex: str, parsed: Any) -> bool:
    """Math-Verify reads "3, 1, 2" as a set."""
    return not latex.startswith("\\{") and not re.search(r"\\pm|=", latex) and all(map(_is_scalar, parsed.args))


def _parse(text: str, real: bool) -> Any:
    if UNION in text:
        return sympy.Union(*(_parse(part, real).as_set() for part in text.split(UNION)))
    if INTERSECTION in text:
        return sympy.And(*(_parse(part, real) for part in text.split(INTERSECTION)))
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
