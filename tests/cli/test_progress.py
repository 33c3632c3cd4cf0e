import sys
from itertools import count
from types import SimpleNamespace

from recommender.cli import output


def test_a_terminal_gets_a_bar_that_is_then_erased(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "30")
    with output.progress("Checking", "Storing", "rows") as advance:
        advance(10, 40)
        advance(20, 40)
    printed = capsys.readouterr()
    *earlier, half = printed.err.split("\r")
    assert any("Checking" in line for line in earlier)
    assert f"Storing  [{'#' * 6}{'-' * 6}]  20/40" in half  # which is 30 columns
    assert half.endswith("\n\x1b[F\x1b[K")
    assert printed.out == ""


def test_a_pipe_gets_a_line_for_each_tenth_once_the_job_is_long(monkeypatch, capsys):
    monkeypatch.setattr(output, "time", SimpleNamespace(monotonic=count().__next__))
    with output.progress("Checking", "Storing", "rows") as advance:
        for done in (100, 200, 300, 400, 450, 500, 1000):
            advance(done, 1000)
    assert capsys.readouterr().err == "400 of 1,000 rows\n500 of 1,000 rows\n"
