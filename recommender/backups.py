"""Backs up and restores a site's database, and admits analysts to it. `database_url` defaults to the setting."""

import os
import tempfile
from contextlib import closing
from pathlib import Path

from recommender.errors import Conflict, InvalidInput
from recommender.runtime import disk
from recommender.settings import load_settings
from recommender.store.backup import dumps
from recommender.store.engine import analysts
from recommender.store.engine.database import Database

_SQLITE_ENDINGS = ("", "-wal", "-shm", "-journal", "-lock")


def backup(path: str | os.PathLike[str], database_url: str | None = None, replace: bool = False) -> int:
    """Copy a live database, as it is and without upgrading it, to a file for its owner alone. Returns the size.

    The file appears only once it has been read back and is on disk.
    """
    target = Path(path).absolute()
    taken = Conflict(f"{target} exists; choose another name, or ask to replace it")
    with _open(database_url, migrate=False, create=False) as database:
        if not target.parent.is_dir() or (target.exists() and not target.is_file()):
            raise InvalidInput(f"{target} is not a file in a folder that exists")
        if database.path and str(target.resolve()) in [f"{database.path}{ending}" for ending in _SQLITE_ENDINGS]:
            raise InvalidInput(f"{target} is one of the database's own files")
        if os.path.lexists(target) and not replace:
            raise taken
        # The draft is beside the target, because a rename is atomic only within one file system.
        with tempfile.TemporaryDirectory(prefix=".backup-", dir=target.parent) as folder:
            draft = Path(folder) / "draft"
            draft.touch(0o600)
            dumps.dump(database, draft)
            dumps.verify(database, draft)
            disk.sync(draft)
            try:
                target.touch(0o600, exist_ok=replace)
            except FileExistsError:
                raise taken from None
            draft.replace(target)
    disk.sync(target.parent)
    return target.stat().st_size


def restore(path: str | os.PathLike[str], database_url: str | None = None) -> list[str]:
    """Fill an empty database from a backup, whole or not at all. An older one is upgraded when it is next opened.

    A PostgreSQL backup may also hold objects that the service did not make. Returns a line for each that was left out.
    """
    source = Path(path).absolute()
    if not source.is_file():
        raise InvalidInput(f"{source} is not a file")
    with _open(database_url, migrate=False, create=True) as database:
        return dumps.load(database, source)


def admit_analyst(role: str, database_url: str | None = None) -> str | None:
    """Let a PostgreSQL role read the views and nothing else. If it had to be made, returns its password."""
    with _open(database_url, migrate=True, create=False) as database, database.write() as session:
        return analysts.admit(session, role)


def _open(url: str | None, migrate: bool, create: bool) -> closing[Database]:
    return closing(Database(url or load_settings().database_url, migrate, create))
