import io

from foldin.cli.progress import progress_bars


class Terminal(io.StringIO):
    def isatty(self):
        return True


def work():
    with progress_bars() as progress:
        progress("reading [a].csv", 1, 4)
        progress("reading [a].csv", 4, 4)
        progress("training", 1, None)


def test_bars_are_drawn_on_a_terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    work()
    assert all(text in terminal.getvalue() for text in ("reading [a].csv", "25%", "training"))


def test_nothing_is_written_off_a_terminal(capsys):
    work()
    assert capsys.readouterr() == ("", "")
