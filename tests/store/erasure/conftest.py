from tests.store.archive.conftest import site, small_steps

__all__ = ["site", "small_steps"]
