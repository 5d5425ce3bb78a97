import io
from dataclasses import replace

import matplotlib
import numpy as np
import pytest
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image

from tests.report import samples
from zsltool.errors import UsageError, ZslError
from zsltool.report.ablation import ablation_figure
from zsltool.report.attributes import RIM_LABELS, radial_figure
from zsltool.report.content import Attributes, Embeddings, Lead, View
from zsltool.report.drawing import label, legend, save_figure, write_figure
from zsltool.report.embeddings import embedding_figure
from zsltool.report.explanation import explanation_figure
from zsltool.report.fonts import add_fallback_fonts
from zsltool.report.overlay import peak, place_map
from zsltool.report.sweep import STEPS, sweep_figure, thinned
from zsltool.report.verdict import verdict

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


def texts(figure):
    return [text.get_text() for text in figure.findobj(Text) if text.get_text()]


@pytest.mark.parametrize(("suffix", "start"), [(".png", b"\x89PNG"), (".PDF", b"%PDF"), (".svg", b"<?xml")])
def test_awkward_names_save_quietly_in_each_format(tmp_path, suffix, start):
    font_type = matplotlib.rcParams["pdf.fonttype"]
    path = tmp_path / "new" / f"why{suffix}"
    save_figure(explanation_figure(samples.explanation(samples.AWKWARD[2:], samples.AWKWARD, views=1)), path)
    assert path.read_bytes().startswith(start)
    assert b"/Type3" not in path.read_bytes()
    assert matplotlib.rcParams["pdf.fonttype"] == font_type


def test_another_suffix_is_refused(tmp_path):
    with pytest.raises(UsageError, match=r"\.png, \.pdf, \.svg"):
        save_figure(Figure(), tmp_path / "why.gif")


@pytest.mark.parametrize("name", ["$x^2$", r"$\nothing$", r"\$ or $", "_first"])
def test_a_name_is_drawn_letter_for_letter(name):
    figure = Figure()
    legend(figure, [(figure.add_subplot().plot([])[0], label(name))])
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        write_figure(figure, stream := io.BytesIO(), "svg")
    assert f">{name}</text>" in stream.getvalue().decode()


def test_a_long_name_keeps_both_ends():
    lines = label("start " + "middle " * 50 + "end", 20, 2).splitlines()
    assert len(lines) == 2 and max(map(len, lines)) <= 20
    assert lines[0].startswith("start") and lines[1].endswith("end")


@pytest.mark.parametrize(
    ("size", "box"),
    [((400, 200), (100, 0, 300, 200)), ((150, 500), (5.4, 180.2, 145.4, 320.2)), ((200, 100), (0, -50, 200, 150))],
)
def test_a_map_peaks_at_its_cell_within_the_box(size, box):
    attention = np.zeros((7, 5))
    attention[2, 3] = 1
    placed = place_map(attention, size, box)
    y, x = np.unravel_index(np.nanargmax(placed), placed.shape)
    left, top, right, bottom = box
    assert placed.shape == size[::-1]
    assert (x, y) == pytest.approx((left + (right - left) * 3.5 / 5, top + (bottom - top) * 2.5 / 7), abs=1.5)
    assert np.isfinite(placed).sum() == round((right - left) * (min(bottom, size[1]) - max(top, 0)))


def test_the_figure_draws_the_peak_where_the_photograph_has_it():
    maps = np.zeros((1, 10, 10))
    maps[0, 2, 8] = 1
    explanation = replace(
        samples.explanation("abcd", ["spot"]),
        photo=Image.new("L", (1000, 400)),
        box=(300, 0, 700, 400),
        views=[View("only", maps)],
        neighbours=[],
    )
    assert peak(maps[0], explanation.box) == pytest.approx((640, 100), abs=1)
    pixels = explanation_figure(explanation).axes[-1].images[0].get_array().sum(axis=2)
    y, x = np.argwhere(pixels == pixels.max()).mean(axis=0) / pixels.shape
    assert (x, y) == pytest.approx((0.64, 0.25), abs=0.01)


@pytest.mark.parametrize(("attributes", "views"), [(5, 0), (2, 3), (7, 2), (0, 1)])
def test_an_explanation_has_a_map_for_each_attribute_and_view(attributes, views):
    figure = explanation_figure(samples.explanation("abcd", list("tuvwxyz"[:attributes]), views))
    assert sum(len(axes.images) for axes in figure.axes) == 2 + attributes * (1 + views) + 3
    assert {"Answer: a", "probability 81%, unseen in training", "Runner-up: b"} <= set(texts(figure))
    assert all(0 <= axes.get_position().y0 < axes.get_position().y1 <= 1 for axes in figure.axes)


@pytest.mark.parametrize(
    ("lead", "words"),
    [
        (Lead(0.2, 0.3, 0.1), "about 40%"),
        (Lead(0.2, -0.3, 0.4), "handicap (γ) decided"),
        (Lead(-0.1, 0.3, 0), "against the traits"),
        (Lead(0, 0.3, -0.1), "little or none"),
        (Lead(0.4, -0.1, 0), "enough to account"),
    ],
)
def test_the_verdict_says_what_decided(lead, words):
    assert words in verdict(replace(samples.explanation("abcd", []), lead=lead))


def test_other_scripts_are_drawn_where_a_font_has_them():
    figure = Figure()
    text = figure.text(0, 0, "Ibis 朱鷺")
    add_fallback_fonts(figure)
    if not any("CJK" in path for path in font_manager.findSystemFonts()):
        pytest.skip("needs a font with Chinese letters")
    assert len(text.get_fontfamily()) == 2
    figure.savefig(io.BytesIO())  # A missing letter would warn.


def test_thinning_keeps_the_ends_the_best_h_and_the_area():
    curve = samples.curve(1_000_000)
    thin = thinned(curve)
    assert len(thin.gamma) <= 2 * STEPS + 2
    assert (thin.gamma[0], thin.gamma[-1], thin.harmonic.max()) == (-np.inf, np.inf, curve.harmonic.max())
    assert np.trapezoid(thin.seen, thin.unseen) == pytest.approx(np.trapezoid(curve.seen, curve.unseen), rel=1e-4)


def test_the_sweep_marks_only_the_points_it_has():
    curve = samples.curve()
    marks = [text for text in texts(sweep_figure(curve)) if "at γ" in text]
    assert marks == ["honest: H 66.1 at γ = 1.43", "test-tuned: H 72.7 at γ = 2.39"]
    assert not any("at γ" in text for text in texts(sweep_figure(replace(curve, honest=None, test_tuned=None))))


def test_an_ablation_has_bars_for_names_and_a_panel_for_each_setting():
    bars, *lines = ablation_figure(samples.ablation(["base", "full", "broken"], ["λ", "width"])).axes
    assert {"base", "64.0", "paper", " no result"} <= set(texts(bars))
    assert [axes.get_xlabel() for axes in lines] == ["λ, and multiply-adds", "width, and multiply-adds"]
    assert list(lines[0].lines[0].get_ydata()) == [58, 59.75, 61, 61.75]


def test_an_ablation_without_results_says_so():
    with pytest.raises(ZslError, match="No cell"):
        ablation_figure(samples.ablation(["broken"]))


def test_the_radial_chart_names_groups_or_else_the_worst_attributes():
    errors = {"all": np.r_[np.full(200, 0.1), 0.9, np.full(111, 0.1)]}
    grouped = texts(radial_figure(Attributes([f"part{at % 26}::{at}" for at in range(312)], errors)))
    assert sum(text.startswith("part") for text in grouped) == 26
    plain = texts(radial_figure(Attributes([f"name{at}" for at in range(312)], errors)))
    assert "name200" in plain
    assert sum(text.startswith("name") for text in plain) <= RIM_LABELS


@pytest.mark.parametrize("count", [1, 2, 5])
def test_tsne_copes_with_few_and_collapsed_vectors(count):
    embeddings = Embeddings(np.eye(count), np.zeros((count, 3)), ["a"] * count, np.ones(count, bool))
    for axes in embedding_figure(embeddings, seen=True).axes:
        assert np.isfinite(axes.lines[0].get_xydata()).sum() == 2 * count
    assert embedding_figure(embeddings, seen=False) is None
