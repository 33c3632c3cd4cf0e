"""The benchmarks are too slow to run here, but a move or a rename in the source must not break their imports."""

import importlib

import pytest

from benchmarks.__main__ import NAMES, module_of

PEERS = {"bayesianbandits", "causalml", "estimators", "implicit"}


@pytest.mark.parametrize("name", NAMES)
def test_each_imports_and_has_its_function(name):
    try:
        module = importlib.import_module(f"benchmarks.{module_of(name)}")
    except ModuleNotFoundError as error:
        if error.name not in PEERS:
            raise
        pytest.skip(f"{error.name} is in the extra `peers`")
    assert callable(getattr(module, name))
