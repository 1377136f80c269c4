# SPDX-License-Identifier: Apache-2.0
"""Unit names, and their sizes where two units measure the same thing."""

import re
from fractions import Fraction
from typing import NamedTuple


class Unit(NamedTuple):
    dimension: str
    size: Fraction = Fraction(1)


_TABLE = {
    "length": {
        "nm nanometer": "1e-9",
        "μm micrometer micron": "1e-6",
        "mm millimeter 毫米": "0.001",
        "cm centimeter 厘米": "0.01",
        "dm decimeter": "0.1",
        "m meter 米": "1",
        "km kilometer 千米 公里": "1000",
        "in inch inches": "0.0254",
        "ft foot feet": "0.3048",
        "yd yard": "0.9144",
        "mi mile": "1609.344",
    },
    "mass": {
        "mg milligram": "0.001",
        "g gram 克": "1",
        "kg kilogram 千克": "1000",
        "lb pound": "453.59237",
        "oz ounce": "28.349523125",
    },
    "volume": {"ml milliliter": "0.001", "l liter": "1"},
    "time": {"ms millisecond": "0.001", "s sec second 秒": "1", "min minute 分钟": "60", "h hr hour 小时": "3600"},
    "length/time": {"mph": "0.44704", "kph kmh": "5/18"},
    "dollar": {"$ dollar usd": "1", "¢ cent": "0.01"},
    "euro": {"€ euro eur": "1"},
    "sterling": {"£ gbp": "1"},
    "yuan or yen": {"¥ yuan yen rmb 元": "1"},
    "rupee": {"₹ rupee": "1"},
    "percent": {"% percent pct": "1"},
    "degree": {"° deg degree 度": "1"},
    "celsius": {"°c celsius": "1"},
    "fahrenheit": {"°f fahrenheit": "1"},
} | {
    names: {names: "1"}
    for names in "rad radian,n newton,j joule,w watt,v volt,a amp ampere,ω ohm,hz hertz,pa pascal,px pixel,mol mole,"
    "kw,kj,kpa,khz,mhz,ghz,kb,mb,gb,kcal,unit".split(",")
}
_UNITS = {
    name: Unit(dimension, Fraction(size))
    for dimension, sizes in _TABLE.items()
    for names, size in sizes.items()
    for name in names.split()
}
_POWER = re.compile(r"(?:(square|sq|cubic)\.? )?(\S+?)(?:\^?\{?([23])\}?| (squared|cubed))?")
_DEGREES = re.compile(r"(?:°|degrees?) ?([cf])(?:elsius|ahrenheit)?$")


def read_unit(text: str) -> Unit | None:
    """The unit that the whole text names: "cm", "square metres", "km per hour"."""
    text = _DEGREES.sub(r"°\1", text.casefold().replace("tre", "ter").replace("per cent", "%"))
    top, per, bottom = text.replace(" per ", "/").partition("/")
    unit = _simple(top.strip())
    if not per or not unit:
        return unit
    below = _simple(bottom.strip())
    return below and Unit(f"{unit.dimension}/{below.dimension}", unit.size / below.size)


def _simple(text: str) -> Unit | None:
    if text in _UNITS:
        return _UNITS[text]
    match = _POWER.fullmatch(text)
    unit = match and (_UNITS.get(match[2]) or _UNITS.get(match[2].removesuffix("s")))
    if not match or not unit:
        return None
    if not (written := match[1] or match[3] or match[4]):
        return unit
    power = 3 if written in ("cubic", "cubed", "3") else 2
    return Unit(f"{unit.dimension}^{power}", unit.size**power)
