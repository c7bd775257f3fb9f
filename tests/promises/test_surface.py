"""A program that was written against a release keeps working."""

from scripts.write_promises import SURFACE, surface


def test_nothing_public_is_gone_and_nothing_new_is_unrecorded():
    promised, today = set(SURFACE.read_text().splitlines()), surface()
    assert not promised - today, "A release had these. Bring them back."
    assert not today - promised, "If these are to stay for good, run `make promises`."
