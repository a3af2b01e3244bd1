"""A study's four plots."""

import math
import re
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path

import matplotlib
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from e2am.analysis.arms import CUMULATIVE
from e2am.analysis.comparison import Verdict
from e2am.analysis.findings import Study, VariantResult
from e2am.common import files
from e2am.common.text_table import one_line
from e2am.report import tables
from e2am.report.sections import Plot, Section
from e2am.report.wording import judged_energy

# Past these, plots are slow to draw and of no use to read. The tables have everything.
MAX_SETS, MAX_VARIANTS = 6, 20
_CURVES_A_PANEL = 10
GREEN, ORANGE, RED, GREY, BLUE = "#009e73", "#e69f00", "#d55e00", "#7f8c8d", "#0072b2"
_VERDICT_COLOURS = {Verdict.SAVES: GREEN, Verdict.LESS_ACCURATE: ORANGE, Verdict.COSTS: RED}
_BESIDE: dict = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
_DISC = {"boxstyle": "circle,pad=0.18", "facecolor": "white", "edgecolor": BLUE, "alpha": 0.85}
_WIDE_FONTS = "CJK|YaHei|PingFang|Hiragino|Malgun|WenQuanYi|Arial Unicode"
_STYLE: dict = {
    "font.size": 9,
    "text.parse_math": False,
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 7.5,
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "svg.hashsalt": "e2am",  # The same study then gives the same bytes.
}


def _label(variant: VariantResult) -> str:
    name = one_line(variant.name)
    # A run without a variant is known by its settings.
    name = re.sub(r"^custom_none \((.*)\)$", r"\1", name)
    return name if len(name) <= 44 else f"{name[:19]}…{name[-24:]}"


def _energy_axis(axes: Axes, study: Study, values: Sequence[float] = ()) -> None:
    if values and min(values) > 0 and max(values) > 30 * min(values):
        axes.set_xscale("log")
    else:
        axes.locator_params(axis="x", nbins=5)
    axes.xaxis.set_major_formatter(EngFormatter("J"))
    axes.set_xlabel(judged_energy(study, heading=True) + _if_estimated(study))


def _if_estimated(study: Study) -> str:
    return " (estimated)" if study.estimated and not study.measured_parts else ""


def _score_label(study: Study) -> str:
    return study.quality.name if study.quality.lower_is_better else "accuracy, %"


def _savings(figure: Figure, study: Study, variants: list[VariantResult]) -> bool:
    rows = [(v, c, c.energy) for v in variants if (c := v.vs_baseline) and c.energy]
    figure.set_figheight(1.4 + 0.26 * len(rows))
    axes = figure.add_subplot()
    for y, (_, compared, energy) in enumerate(rows):
        colour = _VERDICT_COLOURS.get(compared.verdict, GREY)
        if energy.low is not None and energy.high is not None:
            axes.plot([100 * energy.low, 100 * min(energy.high, 1e3)], [y, y], color=colour)
        axes.plot(100 * energy.change, y, "o", color=colour)
        remark = f"{100 * energy.change:+.1f}  {compared.verdict.value}"
        axes.text(1.02, y, remark, transform=axes.get_yaxis_transform(), va="center", fontsize=8)
    if floor := study.noise.twins.gap:
        axes.axvspan(-100 * floor, 100 * floor, color="#ecf0f1", zorder=0)
    axes.axvline(0, color="black", linewidth=0.8)
    # One huge interval must not squash the others.
    worst = max((100 * energy.change for *_, energy in rows), default=0)
    axes.set_xlim(right=min(axes.get_xlim()[1], max(100, 1.5 * worst)))
    axes.set_yticks(range(len(rows)), [_label(variant) for variant, *_ in rows])
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.set_xlabel(f"{judged_energy(study, heading=True)} change, %{_if_estimated(study)}")
    return bool(rows)


def _waterfall(figure: Figure, study: Study, variants: list[VariantResult]) -> bool:
    steps = [(v, e.mean) for v in variants if v.group == CUMULATIVE and (e := v.judged_energy_j)]
    axes = figure.add_subplot()
    level = {variant.name: joules for variant, joules in steps}
    for y, (variant, joules) in enumerate(steps):
        step = variant.vs_previous
        if step and step.energy and (before := level.get(step.reference)):
            axes.barh(y, joules, color="#ecf0f1")
            colour = _VERDICT_COLOURS.get(step.verdict, GREY)
            axes.barh(y, joules - before, left=before, color=colour)
            axes.text(max(joules, before), y, f" {step.energy.change:+.1%}", va="center")
        else:
            axes.barh(y, joules, color=BLUE)
    axes.set_yticks(range(len(steps)), [_label(variant) for variant, _ in steps])
    axes.invert_yaxis()
    axes.set_xlim(0, 1.18 * max(level.values(), default=0) or 1)
    _energy_axis(axes, study)
    return len(steps) > 1


def _curves(figure: Figure, study: Study, variants: list[VariantResult]) -> bool:
    """A panel for each table, and for no more curves than the eye can follow."""
    drawn = [variant for variant in variants if variant.curve]
    groups = [[v for v in group if v in drawn] for group in tables.by_table(study).values()]
    panels = [g[n : n + _CURVES_A_PANEL] for g in groups for n in range(0, len(g), _CURVES_A_PANEL)]
    if not panels:
        return False
    figure.set_figheight(1 + 2.6 * len(panels))
    grid = figure.subplots(len(panels), sharex=True, sharey=True, squeeze=False)
    for (axes,), panel in zip(grid, panels, strict=True):
        handles = []
        for index, variant in enumerate(panel):
            joules, scores = zip(*variant.curve, strict=True)
            heights = [study.quality.factor * score for score in scores]
            look: dict = {"color": f"C{index}", "marker": "os^Dv<>"[index % 7]}
            handles += axes.plot(joules, heights, markersize=3, linewidth=1, **look)
        if study.target:
            axes.axhline(study.quality.factor * study.target, color=GREY, linestyle=":")
        axes.set_ylabel(f"Validation {_score_label(study)}")
        # Labels are given outright, since matplotlib would drop one that starts with an underscore.
        axes.legend(handles, list(map(_label, panel)), **_BESIDE)
    _energy_axis(axes, study, [variant.curve[-1][0] for panel in panels for variant in panel])
    return True


def pareto_front(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """The (cost, accuracy) points that no other beats on both."""
    front, best = [], -math.inf
    for cost, accuracy in sorted(points, key=lambda point: (point[0], -point[1])):
        if accuracy > best:
            front.append((cost, best := accuracy))
    return front


def _pareto(figure: Figure, study: Study, variants: list[VariantResult]) -> bool:
    """Each point is a numbered disc, since 15 colours cannot be told apart."""
    figure.set_figheight(max(3.8, 1 + 0.23 * len(variants)))
    axes, handles, points = figure.add_subplot(), [], []
    drawn, quality = [], study.quality
    for variant in variants:
        energy, score = variant.judged_energy_j, variant.figures[quality.total]
        if not (energy and score) or variant.diverged or variant.failed:
            continue
        points.append(point := (energy.mean, quality.factor * score.mean))
        drawn.append(variant)
        score_sd = quality.factor * (score.sd or 0)
        axes.errorbar(*point, score_sd, energy.sd, color="#d5dbdb", linewidth=0.7)
        axes.text(*point, f"{len(points)}", ha="center", va="center", fontsize=7, bbox=_DISC)
        handles += axes.plot(*point, linestyle="none")
    if points:
        sign = -1 if quality.lower_is_better else 1
        front = pareto_front([(cost, sign * height) for cost, height in points])
        costs, heights = [cost for cost, _ in front], [sign * height for _, height in front]
        axes.step(costs, heights, where="post", color="black", linestyle="--", linewidth=0.8)
    axes.margins(0.08)
    _energy_axis(axes, study, [cost for cost, _ in points])
    split = "Test" if study.has_trainer_runs else "Reported"
    axes.set_ylabel(f"{split} {_score_label(study)}")
    labels = [f"{number}  {_label(variant)}" for number, variant in enumerate(drawn, 1)]
    axes.legend(handles, labels, handlelength=0, **_BESIDE)
    return len(points) > 1


_PLOTS: dict[str, tuple[Callable[[Figure, Study, list[VariantResult]], bool], str]] = {
    "savings": (
        _savings,
        "Change in energy against the baseline, with 95% intervals: savings lie to the left. "
        "Any grey band is the noise floor.",
    ),
    "waterfall": (_waterfall, "What each cumulative step changes. Colours are verdicts."),
    "curves": (
        _curves,
        "{quality} against energy spent, as means over runs. Any dotted line is the target.",
    ),
    "pareto": (_pareto, "Means ± SD. The dashed line is the Pareto front of the means."),
}


def _draw_section(section: Section, stem: str, folder: Path, kinds: Sequence[str]) -> list[Plot]:
    study, drawn = section.study, []
    variants = study.variants[:MAX_VARIANTS]
    for name, (plot, caption) in _PLOTS.items():
        figure = Figure(figsize=(7, 3.8), layout="constrained")
        if not plot(figure, study, variants):
            continue
        figure.suptitle(textwrap.fill(one_line(section.title), 100), fontsize=8.5)
        caption = f"{caption.format(quality=study.quality.name.capitalize())} {section.title}."
        for kind in kinds:
            undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(kind)
            with files.replacing(folder / f"{stem}{name}.{kind}") as path:
                figure.savefig(path, format=kind, dpi=130, metadata=undated)
        if len(variants) < len(study.variants):
            caption += f" The first {MAX_VARIANTS} variants only."
        drawn.append(Plot(folder / f"{stem}{name}.{kinds[0]}", caption, leads=plot is _savings))
    return drawn


def _fonts_for(sections: list[Section]) -> dict:
    """Matplotlib's bundled font has no Chinese, Japanese or Korean, among others."""
    known = font_manager.get_font(font_manager.findfont("DejaVu Sans")).get_charmap()
    labels = "".join(_label(variant) for s in sections for variant in s.study.variants)
    if all(ord(symbol) in known for symbol in labels):
        return {}
    installed = sorted({font.name for font in font_manager.fontManager.ttflist})
    wide = [name for name in installed if re.search(_WIDE_FONTS, name)]
    # In an SVG they then stay text, which a browser sets in a font that it has.
    return {"font.family": ["DejaVu Sans", *wide[:3], "sans-serif"], "svg.fonttype": "none"}


def is_plot(file_name: str) -> bool:
    return bool(re.fullmatch(rf"(set\d-)?({'|'.join(_PLOTS)})\.(svg|pdf|png)", file_name))


def draw(sections: list[Section], folder: Path, kinds: Sequence[str]) -> None:
    """Gives each section its `plots`, whose paths are of the first kind. Removes old plots."""
    for old in folder.iterdir():
        if is_plot(old.name):
            old.unlink()
    with matplotlib.rc_context(_STYLE | _fonts_for(sections)):
        for n, section in enumerate(sections[:MAX_SETS], 1):
            section.plots = _draw_section(section, f"set{n}-" if n > 1 else "", folder, kinds)
