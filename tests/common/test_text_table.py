import pytest

from e2am.common.text_table import Table, print_table


@pytest.mark.parametrize(
    ("width", "lines"),
    [(40, ["z" * 36, "  10.0 ± 0.1 kJ"]), (80, ["z" * 36 + "  10.0 ± 0.1 kJ", ""])],
)
def test_a_narrow_terminal_splits_no_figure_or_name(capsys, monkeypatch, width, lines):
    monkeypatch.setenv("COLUMNS", str(width))
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    print_table(Table("T", ["Variant", "Energy"], [["z" * 36, "10.0 ± 0.1 kJ"]]))
    assert capsys.readouterr().out.splitlines()[3:5] == lines


@pytest.mark.parametrize("terminal", [True, False])
def test_a_marked_cell_is_coloured_on_a_terminal(capsys, monkeypatch, terminal):
    for name in ("NO_COLOR", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stdout.isatty", lambda: terminal)
    print_table(Table("T", ["A", "B", "C"], [["a", "saves", "saves"]], marks={(0, 1): "good"}))
    cell = "\x1b[1;32msaves\x1b[0m" if terminal else "saves"
    assert capsys.readouterr().out.splitlines()[3] == f"a  {cell}  saves"


def test_names_stay_text(capsys):
    print_table(Table("T", ["[b]Name"], [["[red]x[/red] :smile: \x1b[2J"]]))
    shown = capsys.readouterr().out
    assert "[b]Name" in shown and "[red]x[/red] :smile:  [2J" in shown
