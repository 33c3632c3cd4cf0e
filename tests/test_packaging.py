"""The tests run on an editable install, which has every file whether or not `pyproject.toml` names it."""

import tomllib

from tests.helpers import ROOT

SETUPTOOLS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]


def test_every_folder_of_modules_is_installed():
    folders = {
        ".".join([package, *file.parent.relative_to(ROOT / folder).parts])
        for package, folder in SETUPTOOLS["package-dir"].items()
        for file in (ROOT / folder).rglob("*.py")
    }
    assert set(SETUPTOOLS["packages"]) == folders


def test_every_other_file_is_installed():
    package = ROOT / "recommender"
    others = {file for file in package.rglob("[!.]*") if file.is_file() and file.suffix not in (".py", ".pyc")}
    assert others == {file for pattern in SETUPTOOLS["package-data"]["recommender"] for file in package.glob(pattern)}
