"""A profile's page, with its plots."""

import base64
import io
from collections.abc import Callable
from pathlib import Path

import jinja2
import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from e2am.analysis.profile import Profile
from e2am.common.text_table import one_line
from e2am.report import profile_text
from e2am.report.plots import _STYLE, BLUE, GREEN, GREY, ORANGE, RED

LAYERS_IN_PLOT, LAYERS_IN_TABLE = 12, 20
_VERDICT_COLOURS = {"saves": GREEN, "costs": RED}


def _name_rows(axes: Axes, names: list[str]) -> None:
    names = [one_line(name if len(name) <= 34 else f"…{name[-33:]}") for name in names]
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.4, -0.6)


def _stages(axes: Axes, profile: Profile) -> int:
    stages = profile.step.stages
    bars = axes.barh(range(len(stages)), [100 * stage.share for stage in stages], color=BLUE)
    axes.bar_label(bars, [profile_text.joules(stage.energy_j) for stage in stages], padding=3)
    axes.margins(x=0.2)
    axes.set_xlabel("Share of a step's energy, %")
    _name_rows(axes, [stage.name for stage in stages])
    return len(stages)


def _layers(axes: Axes, profile: Profile) -> int:
    layers, scale = profile.step.layers[:LAYERS_IN_PLOT], 100 / profile.step.energy_j
    rows, forward = range(len(layers)), [scale * layer.forward_j for layer in layers]
    axes.barh(rows, forward, color=BLUE, label="forward")
    backward = [scale * layer.backward_j for layer in layers]
    axes.barh(rows, backward, left=forward, color=ORANGE, label="backward")
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2)
    axes.set_xlabel("Share of a step's energy, %")
    _name_rows(axes, [layer.name for layer in layers])
    return len(layers)


def _levers(axes: Axes, profile: Profile) -> int:
    trials = sorted(profile.levers, key=lambda trial: trial.changes_training)
    rows = [(trial, trial.energy) for trial in trials if trial.energy]
    for y, (trial, energy) in enumerate(rows):
        colour = _VERDICT_COLOURS.get(profile_text.verdict(trial), GREY)
        axes.plot([100 * (energy.low or 0), 100 * (energy.high or 0)], [y, y], color=colour)
        fill = "white" if trial.changes_training else colour
        axes.plot(100 * energy.change, y, "o", color=colour, markerfacecolor=fill)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_xlim(right=min(axes.get_xlim()[1], 100))  # One huge cost must not squash the others.
    axes.set_xlabel("Change in energy, %")
    _name_rows(axes, [trial.overrides[0].removeprefix("techniques.") for trial, _ in rows])
    return len(rows)


_PLOTS: dict[Callable[[Axes, Profile], int], str] = {
    _stages: "A step's energy by stage.",
    _layers: "The costliest layers. Their shares are estimates, from their time.",
    _levers: "What each lever does to the whole run, with 95% intervals: savings lie to the left. "
    "Hollow points change what is trained.",
}


def _plots(profile: Profile) -> list[tuple[str, bytes]]:
    """Each one's caption, and its SVG."""
    drawn = []
    with matplotlib.rc_context(_STYLE):
        for plot, caption in _PLOTS.items():
            figure = Figure(layout="constrained")
            if rows := plot(figure.add_subplot(), profile):
                figure.set_size_inches(4.8, 0.9 + 0.22 * rows)
                figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
                drawn.append((caption, svg.getvalue()))
    return drawn


def html(profile: Profile) -> str:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    options: dict = {"autoescape": True, "trim_blocks": True, "lstrip_blocks": True}
    environment = jinja2.Environment(loader=loader, **options)
    environment.filters["base64"] = lambda svg: base64.b64encode(svg).decode()
    tables = [profile_text.stage_table(profile.step), *profile_text.lever_tables(profile)]
    return environment.get_template("profile.html").render(
        title=profile_text.title(profile),
        answer=profile_text.answer(profile),
        plots=_plots(profile),
        tables=[*tables, profile_text.layer_table(profile.step, LAYERS_IN_TABLE)],
        notes=profile_text.notes(profile, with_details=False),
        source=profile.energy_source,
    )
