"""The scripts that maintain the project."""

from scripts import test_lowest


def test_every_package_that_a_user_may_install_has_a_lowest_version():
    names = [pin.partition("==")[0] for pin in test_lowest.lowest_versions()]
    assert {"torch", "peft", "transformers"} <= set(names)
    assert not [name for name in names if "learningmachine" in name]
