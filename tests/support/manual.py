"""Reading the manual's examples."""

import re

from tests.support.kit import ROOT


def page_named(name):
    return (ROOT / "docs" / name).read_text()


def session(text):
    """Returns each command after a prompt, with the output that is shown below it."""
    return re.findall(r"^\$ (.*)\n((?:[^$`\n].*\n)*)", text, re.MULTILINE)


def is_shown(shown, printed):
    """A line of three dots stands for any lines."""
    return re.fullmatch("(?:.*\n)+".join(map(re.escape, shown.split("...\n"))), printed)
