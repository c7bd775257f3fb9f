"""Seeded damage to texts and to configs."""

import copy
import functools
import operator

_ODD_VALUES = [None, True, 0, -1, 1, 2, 3, 0.5, "", " ", "x", "auto", "a\0", "\ud800"]
_ODD_VALUES += [[], {}, [[]], [1], ["x"], {"x": 1}]
_ODD_BYTES = [b"", b" ", b"\t", b"\n", b"\n\n", b"\r", b'"', b"#", b"-", b"0", b"1e999", b"nan"]
_ODD_BYTES += [b"\0", b"\xff", b"\xc2\xa0", b"\xe2\x80\xa8", b"9" * 30]


def places_in(value, path=()):
    """The path of everything that a value holds."""
    items = value.items() if isinstance(value, dict) else enumerate(value)
    for key, item in items:
        yield (*path, key)
        if isinstance(item, dict | list):
            yield from places_in(item, (*path, key))


def at(value, path):
    return functools.reduce(operator.getitem, path, value)


def nearby(value, chance):
    """A value of the same type, so that it gets past the first checks."""
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return chance.choice([0, 1, 2, value + 1, value * 2])
    if isinstance(value, list):
        return chance.choice([value[::-1], value[:-1], value * 2])
    if isinstance(value, dict):
        return dict(chance.sample(list(value.items()), max(0, len(value) - 1)))
    return chance.choice([value.upper(), value[:-1]]) if value else value


def mutated(value, chance):
    """A copy with one thing removed or replaced, and what was done."""
    value, places = copy.deepcopy(value), list(places_in(value))
    *above, key = path = chance.choice(places)
    parent, action = at(value, above), chance.random()
    if action < 0.2:
        del parent[key]
        return value, f"{path} removed"
    new = at(value, chance.choice(places)) if action < 0.4 else chance.choice(_ODD_VALUES)
    if action > 0.7:
        new = nearby(parent[key], chance)
    parent[key] = copy.deepcopy(new)
    return value, f"{path} = {new!r}"


def damaged(content, chance):
    """Bytes with a few runs replaced, and perhaps cut off."""
    for _ in range(chance.randint(1, 3)):
        start = chance.randrange(len(content) + 1)
        content = (
            content[:start] + chance.choice(_ODD_BYTES) + content[start + chance.randrange(3) :]
        )
    return content[: chance.randrange(len(content) + 1)] if chance.random() < 0.1 else content
