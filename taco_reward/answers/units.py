# SPDX-License-Identifier: Apache-2.0
"""Reads units, and knows their sizes where two measure the same thing."""

import re
from collections import Counter
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple


class Unit(NamedTuple):
    dimension: tuple[tuple[str, int], ...]  # km/h has (("length", 1), ("time", -1))
    size: Fraction = Fraction(1)


# For each dimension, the names of each size. They are read in any letter case.
_NAMES = {
    "length": {
        "1e-10": "å angstrom",
        "1e-6": "micron",
        "1": "m meter 米",
        "1000": "公里",
        "0.0254": "in inch inches",
        "0.3048": "ft foot feet",
        "0.9144": "yd yard",
        "1609.344": "mi mile",
    },
    "mass": {"1": "g gram 克", "1e6": "tonne", "453.59237": "lb pound", "28.349523125": "oz ounce"},
    "time": {"1": "s sec second 秒", "60": "min minute 分钟", "3600": "h hr hour 小时"},
    "volume": {"1e-6": "ml cc", "0.001": "l liter"},
    "speed": {"0.44704": "mph", "5/18": "kph kmh"},
    "days": {"1": "day", "7": "week"},
    "months": {"1": "month", "12": "year yr"},
    "dollar": {"1": "$ dollar usd", "0.01": "¢ cent"},
    "euro": {"1": "€ euro eur"},
    "sterling": {"1": "£ gbp"},
    "yuan or yen": {"1": "¥ yuan yen rmb 元"},
    "rupee": {"1": "₹ rupee"},
    "percent": {"1": "% percent percentage pct"},
    "degree": {"1": "° °t deg degree 度"},  # °T is a true bearing
    "celsius": {"1": "°c celsius"},
    "fahrenheit": {"1": "°f fahrenheit"},
    "radian": {"1": "rad radian"},
    "force": {"1": "n newton", "1000": "kn"},
    "energy": {"1": "j joule", "1000": "kj", "4.184": "cal calorie", "4184": "kcal", "3600": "wh", "3.6e6": "kwh"},
    "power": {"1": "w watt", "1000": "kw"},
    "voltage": {"1": "v volt", "1000": "kv"},
    "current": {"1": "a amp ampere"},
    "resistance": {"1": "ω ohm"},
    "frequency": {"1": "hz hertz", "1000": "khz", "1e6": "mhz", "1e9": "ghz"},
    "pressure": {"1": "pa pascal", "1000": "kpa", "1e6": "mpa", "101325": "atm"},
    "data": {"1/8": "bit", "1": "byte", "1000": "kb", "1e6": "mb", "1e9": "gb", "1e12": "tb"},
    "data rate": {"1": "bps", "1000": "kbps", "1e6": "mbps", "1e9": "gbps"},
    "loudness": {"1": "db decibel"},
    "amount": {"1": "mol mole"},
    "pixel": {"1": "px pixel"},
    "unit": {"1": "unit"},
} | {name: {"1": name} for name in ("kelvin", "farad", "henry", "coulomb", "tesla", "molar", "electronvolt")}
_DERIVED = {"volume": (("length", 3),), "speed": (("length", 1), ("time", -1))}
# These take SI prefixes, and there the letter case counts: mW is not MW.
_SYMBOLS = (
    "m=meter g=gram s=second L=liter l=liter N=newton J=joule W=watt Wh=wh V=volt A=ampere Ω=ohm Hz=hertz Pa=pascal "
    "mol=mole K=kelvin F=farad H=henry C=coulomb T=tesla M=molar eV=electronvolt b=bit B=byte"
)
_CHINESE = {"毫米": "mm", "厘米": "cm", "分米": "dm", "千米": "km", "千克": "kg"}
_PREFIXES = "p=pico=-12 n=nano=-9 μ=micro=-6 m=milli=-3 c=centi=-2 d=deci=-1 k=kilo=3 M=mega=6 G=giga=9 T=tera=12"


def _tables() -> tuple[dict[str, Unit], dict[str, Unit]]:
    by_name = {
        name: Unit(_DERIVED.get(dimension, ((dimension, 1),)), Fraction(size))
        for dimension, sizes in _NAMES.items()
        for size, names in sizes.items()
        for name in names.split()
    }
    by_symbol = {}
    for symbol, name in (pair.split("=") for pair in _SYMBOLS.split()):
        unit = by_symbol[symbol] = by_name[name]
        for letter, word, power in (triple.split("=") for triple in _PREFIXES.split()):
            by_name[word + name] = by_symbol[letter + symbol] = unit._replace(size=unit.size * Fraction(f"1e{power}"))
    for misread in "Ml ML MM pm b B mb db dB".split():  # more often a careless mL, mm or MB, or something else
        del by_symbol[misread]
    return by_name | {name: by_symbol[symbol] for name, symbol in _CHINESE.items()}, by_symbol


_BY_NAME, _BY_SYMBOL = _tables()
_RESPELLINGS = [
    (re.compile(pattern, re.IGNORECASE), replacement)
    for pattern, replacement in [
        (r"tre", "ter"),
        (r"\bU\.?S\.? (?=dollar)", ""),
        (r"(?-i:\bNm\b)", "N m"),
        (r"(?-i:\b([kMG]B)ps\b)", r"\1/s"),
        (r"per cent\b", "%"),
        (r" per ", "/"),
        (r"(?:°|degrees?) ?([cft])(?:elsius|ahrenheit)?\b", r"°\1"),
        (r"(?:square |sq\.? |平方)(\w+)|(\w+) squared", r"\1\2^2"),
        (r"(?:cubic |cu\.? |立方)(\w+)|(\w+) cubed", r"\1\2^3"),
        (r"\\cdot|[·*]", " "),
        (r"[{}()]", ""),
    ]
]
_FACTOR = re.compile(r"(?P<name>[^\d^]+?)(?:\^?(?P<power>-?[1-4]))?")  # cm, cm2, s^-1


@lru_cache(maxsize=1024)
def read_unit(text: str) -> Unit | None:
    """The unit that the whole text names: "cm", "square metres", "km per hour", "m s^{-2}"."""
    for pattern, replacement in _RESPELLINGS:
        text = pattern.sub(replacement, text)
    powers: Counter[str] = Counter()
    size = Fraction(1)
    for position, side in enumerate(text.split("/")):
        factors = side.split()
        if not 0 < len(factors) <= 3 or "in" in factors[1:] or "a" in factors[1:]:
            return None
        for factor in factors:
            if not (match := _FACTOR.fullmatch(factor)) or not (unit := _look_up(match["name"])):
                return None
            power = int(match["power"] or 1) * (-1 if position else 1)
            powers.update({name: own * power for name, own in unit.dimension})
            size *= unit.size**power
    return Unit(tuple(sorted(powers.items())), size)


def _look_up(name: str) -> Unit | None:
    folded = name.casefold()
    singular = folded.removesuffix("s") if len(folded) > 2 else folded
    return _BY_SYMBOL.get(name) or _BY_NAME.get(folded) or _BY_NAME.get(singular) or _BY_SYMBOL.get(singular)
