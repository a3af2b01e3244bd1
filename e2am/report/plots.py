"""A study's four plots. Each gives its caption, or None if it has nothing to show."""

import math
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from e2am.analysis.arms import CUMULATIVE
from e2am.analysis.comparison import Verdict
from e2am.analysis.findings import Study, VariantResult
from e2am.common import files
from e2am.common.text_table import one_line
from e2am.report import point_labels, tables, wording
from e2am.report.sections import Plot, Section
from e2am.report.wording import judged_energy, listed, target

# Past these, plots are slow to draw and of no use to read. The tables have everything.
MAX_SETS, MAX_VARIANTS = 6, 20
_CURVES_A_PANEL = 10
GREEN, ORANGE, RED, GREY, BLUE = "#009e73", "#e69f00", "#d55e00", "#7f8c8d", "#0072b2"
_VERDICT_COLOURS = {Verdict.SAVES: GREEN, Verdict.LESS_ACCURATE: ORANGE, Verdict.COSTS: RED}
_COLOUR_NAMES = {Verdict.SAVES: "green", Verdict.LESS_ACCURATE: "yellow", Verdict.COSTS: "red"}
_BESIDE: dict = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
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
    name = one_line(variant.label)
    return name if len(name) <= 44 else f"{name[:19]}…{name[-24:]}"


def _energy_axis(axes: Axes, study: Study, values: Sequence[float] = ()) -> None:
    if values and min(values) > 0 and max(values) > 30 * min(values):
        axes.set_xscale("log")
    else:
        axes.locator_params(axis="x", nbins=5)
    unit, size, _ = wording.joules(study).scale(0)
    axes.xaxis.set_major_formatter(lambda joules, _: f"{joules / size:,.10g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_xlabel(f"{judged_energy(study, heading=True)}, {unit}{_if_estimated(study)}")


def _if_estimated(study: Study) -> str:
    return " (estimated)" if study.estimated and not study.measured_parts else ""


def _score_label(study: Study) -> str:
    return study.quality.name if study.quality.lower_is_better else "accuracy, %"


def _savings(figure: Figure, study: Study, variants: list[VariantResult]) -> str | None:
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
        axes.axvspan(-100 * floor, 100 * floor, color="#d5dbdb", zorder=0)
    axes.axvline(0, color="black", linewidth=0.8)
    # One huge interval must not squash the others.
    worst = max((100 * energy.change for *_, energy in rows), default=0)
    axes.set_xlim(right=min(axes.get_xlim()[1], max(100, 1.5 * worst)))
    axes.set_yticks(range(len(rows)), [_label(variant) for variant, *_ in rows])
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.set_xlabel(f"{judged_energy(study, heading=True)} change, %{_if_estimated(study)}")
    has_intervals = any(energy.low is not None for *_, energy in rows)
    caption = "Change in energy against the baseline"
    caption += ", with 95% intervals." if has_intervals else "."
    caption += f" Identical runs differed by {floor:.1%}, the grey band." if floor else ""
    return caption if rows else None


def _waterfall(figure: Figure, study: Study, variants: list[VariantResult]) -> str | None:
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
    verdicts = {variant.vs_previous.verdict for variant, _ in steps if variant.vs_previous}
    key = [
        f"{name} {verdict.value}" for verdict, name in _COLOUR_NAMES.items() if verdict in verdicts
    ]
    caption = "What each cumulative step changes" + (f": {listed(key)}." if key else ".")
    return caption if len(steps) > 1 else None


def _curves(figure: Figure, study: Study, variants: list[VariantResult]) -> str | None:
    """A panel for each table, and for no more curves than the eye can follow."""
    drawn = [variant for variant in variants if variant.curve]
    groups = [[v for v in group if v in drawn] for group in tables.by_table(study).values()]
    panels = [g[n : n + _CURVES_A_PANEL] for g in groups for n in range(0, len(g), _CURVES_A_PANEL)]
    if not panels:
        return None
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
    caption = f"Validation {study.quality.name} against the energy spent so far"
    caption += ", as means over runs." if any(variant.runs > 1 for variant in drawn) else "."
    return caption + (f" The dotted line is the target, {target(study)}." if study.target else "")


def pareto_front(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """The (cost, accuracy) points that no other beats on both."""
    front, best = [], -math.inf
    for cost, accuracy in sorted(points, key=lambda point: (point[0], -point[1])):
        if accuracy > best:
            front.append((cost, best := accuracy))
    return front


def _pareto(figure: Figure, study: Study, variants: list[VariantResult]) -> str | None:
    figure.set_figheight(min(6, max(3.4, 1 + 0.26 * len(variants))))
    axes, quality = figure.add_subplot(), study.quality
    points, texts, has_spread = [], [], False
    for variant in variants:
        energy, score = variant.judged_energy_j, variant.figures[quality.total]
        if not (energy and score) or variant.diverged or variant.failed:
            continue
        points.append(point := (energy.mean, quality.factor * score.mean))
        texts.append(_label(variant))
        has_spread |= energy.sd is not None
        score_sd = quality.factor * (score.sd or 0)
        axes.errorbar(*point, score_sd, energy.sd, color="#e3e8e8", linewidth=0.7)
        axes.plot(*point, "o", color=BLUE, markersize=4.5, zorder=3)
    if len(points) < 2:
        return None
    sign = -1 if quality.lower_is_better else 1
    front = pareto_front([(cost, sign * height) for cost, height in points])
    costs, heights = [cost for cost, _ in front], [sign * height for _, height in front]
    axes.step(costs, heights, where="post", color="black", linestyle="--", linewidth=0.8)
    axes.margins(0.12)
    _energy_axis(axes, study, [cost for cost, _ in points])
    split = "Test" if study.has_trainer_runs else "Reported"
    axes.set_ylabel(f"{split} {_score_label(study)}")
    point_labels.place(figure, axes, points, texts)
    caption = f"{quality.name.capitalize()} against energy"
    caption += ", as means ± SD." if has_spread else "."
    if len(front) > 1:
        caption += " No variant beats those on the dashed line in both."
    return caption


_PLOTS = {"savings": _savings, "waterfall": _waterfall, "curves": _curves, "pareto": _pareto}


def _draw_section(section: Section, stem: str, folder: Path, kinds: Sequence[str]) -> list[Plot]:
    study, drawn = section.study, []
    variants = study.variants[:MAX_VARIANTS]
    for name, plot in _PLOTS.items():
        figure = Figure(figsize=(7, 3.8), layout="constrained")
        figure.suptitle(textwrap.fill(one_line(section.title), 100), fontsize=8.5)
        if not (caption := plot(figure, study, variants)):
            continue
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
