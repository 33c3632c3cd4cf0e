"""Finds the programs that some tests need."""

import os
import shutil

import pytest


def required(program, name):
    """Give what was found of a program. If nothing was, the test skips, or fails where `CI` is set."""
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return program


def installed(*names):
    """Give the path of a program that has one of these names. Debian keeps servers in /usr/sbin."""
    found = (shutil.which(name, path=path) for name in names for path in (None, "/usr/sbin"))
    return required(next(filter(None, found), None), names[0])
