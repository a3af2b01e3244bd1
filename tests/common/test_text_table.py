import pytest

from e2am.common.text_table import Table, print_table


@pytest.mark.parametrize("width", [5, 20, 40, 200])
def test_a_narrow_terminal_splits_no_figure_and_cuts_no_name(capsys, monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    row = ["z" * 36, "10.0 ± 0.1 kJ", "-4.6 [-17.0, +9.5]"]
    print_table(Table("T", ["Name", "Energy", "Change"], [row]))
    shown = capsys.readouterr().out
    assert row[1] in shown and row[2] in shown and shown.count("z") == 36


def test_names_stay_text(capsys):
    print_table(Table("T", ["[b]Name"], [["[red]x[/red] :smile: \x1b[2J"]]))
    shown = capsys.readouterr().out
    assert "[b]Name" in shown and "[red]x[/red] :smile:  [2J" in shown
