"""The usual spellings of units. Units are compared, and never converted."""

import re

_SPELLINGS = {
    "ns": "nsec nsecs nanos",
    "us": "μs usec usecs μsec μsecs micros",
    "ms": "msec msecs millis",
    "s": "sec secs second seconds sek sekunde sekunden",
    "min": "mins minute minutes minuten",
    "h": "hr hrs hour hours",
    "d": "day days",
    "v": "volt volts",
    "a": "amp amps ampere amperes",
    "w": "watt watts",
    "j": "joule joules",
    "n": "newton newtons",
    "nm": "newtonmeter newtonmeters newtonmetre newtonmetres",
    "pa": "pascal pascals",
    "bar": "bars",
    "hz": "hertz",
    "ohm": "ω ohms",
    "m": "meter meters metre metres",
    "l": "liter liters litre litres ltr",
    "g": "gram grams",
    "rad": "radian radians",
    "deg": "° degree degrees",
    "rev": "revs revolution revolutions",
    "rev/min": "rpm r/min u/min 1/min",
    "k": "kelvin",
    "c": "°c oc degc degreec degreesc celsius degreecelsius degreescelsius",
    "f": "°f degf degreef degreesf fahrenheit degreefahrenheit degreesfahrenheit",
    "%": "percent pct",
}
_SYMBOLS = {word: symbol for symbol, words in _SPELLINGS.items() for word in words.split()}
_PREFIXES = {"nano": "n", "micro": "u", "μ": "u", "milli": "m", "centi": "c", "kilo": "k"}
_PREFIXES |= {"mega": "M"}


def unit_symbol(unit: str) -> str:
    """One spelling for each unit. Case matters only where it tells milli from mega."""
    # Products and powers are written in many ways: N·m, N*m and Nm; m/s^2 and m/s2.
    plain = re.sub(r"[\s·⋅*^]|(?<=[^\W\d])[.-](?!\d)", "", unit.replace(" per ", "/"))
    return _SYMBOLS.get(plain.casefold()) or "/".join(map(_simple_symbol, plain.split("/")))


def _simple_symbol(unit: str) -> str:
    if unit[:-1].isalpha() and unit[-1].isdigit():  # a power, as in sec2
        return _simple_symbol(unit[:-1]) + unit[-1]
    folded = unit.casefold()
    if folded in _SYMBOLS:
        return _SYMBOLS[folded]
    for word, prefix in _PREFIXES.items():
        if folded.startswith(word):
            rest = folded.removeprefix(word)
            return prefix + _SYMBOLS.get(rest, rest)
    is_mega = unit.startswith("M") and folded not in _SPELLINGS
    return "M" + folded[1:] if is_mega else folded
