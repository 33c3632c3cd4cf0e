import sys
from itertools import count
from types import SimpleNamespace

from recommender.cli import output


def test_a_terminal_gets_a_bar_that_is_then_erased(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with output.progress("Checking", "Storing", "rows") as advance:
        advance(10, 40)
        advance(20, 40)
    printed = capsys.readouterr()
    _, checking, _, half = printed.err.split("\r")
    assert "Checking" in checking
    assert f"Storing  [{'#' * 18}{'-' * 18}]  20/40" in half
    assert half.endswith("\n\x1b[F\x1b[K")
    assert printed.out == ""


def test_a_pipe_gets_a_line_for_each_tenth_once_the_job_is_long(monkeypatch, capsys):
    monkeypatch.setattr(output, "time", SimpleNamespace(monotonic=count().__next__))
    with output.progress("Checking", "Storing", "rows") as advance:
        for done in (100, 200, 300, 400, 450, 500, 1000):
            advance(done, 1000)
    assert capsys.readouterr().err == "400 of 1,000 rows\n500 of 1,000 rows\n"
