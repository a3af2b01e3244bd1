"""A study's four plots."""

import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import matplotlib
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from e2am.analysis.cohorts import CUMULATIVE
from e2am.analysis.comparison import Verdict
from e2am.analysis.study import Study, Variant
from e2am.common import files
from e2am.common.text_table import one_line

# Past these, plots are slow to draw and of no use to read. The tables have everything.
MAX_SETS, MAX_VARIANTS = 6, 20
GREEN, ORANGE, RED, GREY, BLUE = "#009e73", "#e69f00", "#d55e00", "#7f8c8d", "#0072b2"
_VERDICT_COLOURS = {Verdict.SAVES: GREEN, Verdict.LESS_ACCURATE: ORANGE, Verdict.COSTS: RED}
_WIDE_FONTS = "CJK|YaHei|PingFang|Hiragino|Malgun|WenQuanYi|Arial Unicode"
_STYLE: dict = {
    "font.size": 9,
    "text.parse_math": False,
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 7.5,
    "svg.hashsalt": "e2am",  # The same study then gives the same bytes.
}


def _label(variant: Variant) -> str:
    name = one_line(variant.name)
    return name if len(name) <= 40 else f"{name[:19]}…{name[-20:]}"


def _look(index: int) -> dict:
    return {"color": f"C{index % 10}", "marker": "os"[index // 10 % 2]}


def _energy_axis(axes: Axes, study: Study, values: Sequence[float] = ()) -> None:
    if values and min(values) > 0 and max(values) > 30 * min(values):
        axes.set_xscale("log")
    else:
        axes.locator_params(axis="x", nbins=5)
    axes.xaxis.set_major_formatter(EngFormatter("J"))
    axes.set_xlabel("Energy (estimated)" if study.estimated else "Energy")


def _legend(axes: Axes, handles: list, variants: list[Variant]) -> None:
    # Labels are given outright, since matplotlib would drop one that starts with an underscore.
    labels = [_label(variant) for variant in variants]
    axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1))


def _savings(axes: Axes, study: Study, variants: list[Variant]) -> bool:
    rows = [(v, c, c.energy) for v in variants if (c := v.vs_baseline) and c.energy]
    for y, (_, compared, energy) in enumerate(rows):
        colour = _VERDICT_COLOURS.get(compared.verdict, GREY)
        if energy.low is not None and energy.high is not None:
            axes.plot([-100 * min(energy.high, 1e3), -100 * energy.low], [y, y], color=colour)
        axes.plot(-100 * energy.change, y, "o", color=colour)
    if study.noise_floor:
        axes.axvspan(-100 * study.noise_floor, 100 * study.noise_floor, color="#ecf0f1", zorder=0)
    axes.axvline(0, color="black", linewidth=0.8)
    # One huge interval must not squash the others.
    worst = max((100 * energy.change for *_, energy in rows), default=0)
    axes.set_xlim(left=max(axes.get_xlim()[0], min(-100, -1.5 * worst)))
    axes.set_yticks(range(len(rows)), [_label(variant) for variant, *_ in rows])
    axes.set_ylim(len(rows), -1)
    guessed = study.estimated and not study.measured_parts
    axes.set_xlabel(f"{study.judged} saved, %" + (" (estimated)" if guessed else ""))
    return bool(rows)


def _waterfall(axes: Axes, study: Study, variants: list[Variant]) -> bool:
    steps = [
        (v, e.mean)
        for v in variants
        if v.group == CUMULATIVE and (e := v.measured_energy_j or v.figures["total_energy_j"])
    ]
    level = {variant.name: joules for variant, joules in steps}
    for y, (variant, joules) in enumerate(steps):
        step = variant.vs_previous
        if step and step.energy and (before := level.get(step.reference)):
            axes.barh(y, joules, color="#ecf0f1")
            axes.barh(
                y, joules - before, left=before, color=_VERDICT_COLOURS.get(step.verdict, GREY)
            )
            axes.text(max(joules, before), y, f" {step.energy.change:+.1%}", va="center")
        else:
            axes.barh(y, joules, color=BLUE)
    axes.set_yticks(range(len(steps)), [_label(variant) for variant, _ in steps])
    axes.invert_yaxis()
    axes.set_xlim(0, 1.18 * max(level.values(), default=0) or 1)
    _energy_axis(axes, study)
    if study.measured_parts:
        axes.set_xlabel(study.judged)
    return len(steps) > 1


def _curves(axes: Axes, study: Study, variants: list[Variant]) -> bool:
    drawn, handles = [], []
    for index, variant in enumerate(variants):
        if variant.curve:
            joules, accuracy = zip(*variant.curve, strict=True)
            handles += axes.plot(joules, [100 * a for a in accuracy], markersize=3, **_look(index))
            drawn.append(variant)
    if study.target_accuracy:
        axes.axhline(100 * study.target_accuracy, color=GREY, linestyle=":")
    _energy_axis(axes, study, [variant.curve[-1][0] for variant in drawn])
    axes.set_ylabel("Validation accuracy, %")
    _legend(axes, handles, drawn)
    return bool(drawn)


def pareto_front(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """The (cost, accuracy) points that no other beats on both."""
    front, best = [], -math.inf
    for cost, accuracy in sorted(points, key=lambda point: (point[0], -point[1])):
        if accuracy > best:
            front.append((cost, best := accuracy))
    return front


def _pareto(axes: Axes, study: Study, variants: list[Variant]) -> bool:
    drawn, handles, points = [], [], []
    for index, variant in enumerate(variants):
        energy, accuracy = variant.figures["total_energy_j"], variant.figures["best_accuracy"]
        if energy and accuracy and not variant.diverged:
            points.append((energy.mean, 100 * accuracy.mean))
            errors = 100 * (accuracy.sd or 0), energy.sd
            handles.append(axes.errorbar(*points[-1], *errors, elinewidth=0.7, **_look(index))[0])
            drawn.append(variant)
    if points:
        costs, accuracies = zip(*pareto_front(points), strict=True)
        axes.step(costs, accuracies, where="post", color=GREY, linestyle="--", zorder=0)
        axes.scatter(costs, accuracies, s=150, facecolors="none", edgecolors="black", zorder=5)
    _energy_axis(axes, study, [cost for cost, _ in points])
    axes.set_ylabel("Test accuracy, %")
    _legend(axes, handles, drawn)
    return len(points) > 1


_PLOTS: dict[str, tuple[Callable[[Axes, Study, list[Variant]], bool], str]] = {
    "savings": (
        _savings,
        "Energy saved against the baseline, with 95% intervals. Green saves, orange saves but is "
        "less accurate, red costs, grey has no such verdict. A band shows the noise floor.",
    ),
    "waterfall": (_waterfall, "What each cumulative step changes. Colours are verdicts."),
    "curves": (_curves, "Accuracy against energy spent, as means over runs. Dotted: the target."),
    "pareto": (_pareto, "Means ± SD. Ringed variants form the Pareto front."),
}


def _draw_study(study: Study, stem: str, folder: Path, kinds: Sequence[str]) -> dict[Path, str]:
    drawn, variants = {}, study.variants[:MAX_VARIANTS]
    for name, (plot, caption) in _PLOTS.items():
        figure = Figure(figsize=(7, 3.8), layout="constrained")
        if not plot(figure.add_subplot(), study, variants):
            continue
        for kind in kinds:
            undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(kind)
            with files.replacing(folder / f"{stem}{name}.{kind}") as path:
                figure.savefig(path, format=kind, dpi=130, metadata=undated)
        if len(variants) < len(study.variants):
            caption += f" The first {MAX_VARIANTS} variants only."
        drawn[folder / f"{stem}{name}.{kinds[0]}"] = caption
    return drawn


def _fonts_for(studies: list[Study]) -> dict:
    """Matplotlib's own font has no Chinese, Japanese or Korean, among others."""
    own = font_manager.get_font(font_manager.findfont("DejaVu Sans")).get_charmap()
    if all(ord(symbol) in own for s in studies for v in s.variants for symbol in _label(v)):
        return {}
    installed = sorted({font.name for font in font_manager.fontManager.ttflist})
    wide = [name for name in installed if re.search(_WIDE_FONTS, name)]
    # In an SVG they then stay text, which a browser sets in a font of its own.
    return {"font.family": ["DejaVu Sans", *wide[:3], "sans-serif"], "svg.fonttype": "none"}


def is_plot(file_name: str) -> bool:
    return bool(re.fullmatch(rf"(set\d-)?({'|'.join(_PLOTS)})\.(svg|pdf|png)", file_name))


def draw(studies: list[Study], folder: Path, kinds: Sequence[str]) -> list[dict[Path, str]]:
    """For each study, its plots' files (of the first kind) and captions. Removes old plots."""
    for old in folder.iterdir():
        if is_plot(old.name):
            old.unlink()
    with matplotlib.rc_context(_STYLE | _fonts_for(studies)):
        return [
            _draw_study(study, f"set{n}-" if n > 1 else "", folder, kinds) if n <= MAX_SETS else {}
            for n, study in enumerate(studies, 1)
        ]
