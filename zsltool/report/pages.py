"""The run report and the ablation page: each one HTML file that needs nothing else."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import jinja2
from matplotlib.figure import Figure
from PIL import Image, ImageOps

from zsltool.report.ablation import ablation_panels
from zsltool.report.attributes import profile_panel, radial_figure
from zsltool.report.content import METRICS, Ablation, Attributes, ClassResult, Explanation, Report, TraitUse
from zsltool.report.curves import curve_panels
from zsltool.report.drawing import figure_of, seen_word, write_figure
from zsltool.report.embeddings import embedding_figure
from zsltool.report.explanation import explanation_figure
from zsltool.report.history import history_panels
from zsltool.report.sweep import sweep_panels
from zsltool.report.tables import Table
from zsltool.report.verdict import spoken, verdict


def _data_url(stream: io.BytesIO, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(stream.getvalue()).decode()}"


def _vector(figure: Figure) -> str:
    write_figure(figure, stream := io.BytesIO(), "svg")
    return _data_url(stream, "svg+xml")


def _explained(explanation: Explanation) -> str:
    # As SVG its photographs would be lossless, and ten times the size.
    quality = {"quality": 88, "subsampling": 0}
    write_figure(explanation_figure(explanation), stream := io.BytesIO(), "jpeg", dpi=220, pil_kwargs=quality)
    return _data_url(stream, "jpeg")


def _thumbnail(photo: Image.Image) -> str:
    ImageOps.fit(photo.convert("RGB"), (200, 200)).save(stream := io.BytesIO(), "jpeg", quality=82)
    return _data_url(stream, "jpeg")


def _class_table(classes: Sequence[ClassResult]) -> Table:
    worst_first = sorted(classes, key=lambda row: (row.accuracy is None, row.accuracy or 0))
    rows = [(row.name, seen_word(row.seen), row.images, row.accuracy) for row in worst_first]
    return Table(("Class", "Kind", "Images", "Accuracy"), rows)


def _error_table(attributes: Attributes) -> Table:
    rows = sorted(zip(attributes.names, *attributes.errors.values(), strict=True), key=lambda row: -sum(row[1:]))
    return Table(("Attribute", *attributes.errors), rows, number_format=".3f")


def _trait_table(traits: Sequence[TraitUse]) -> Table:
    def seen(trait: TraitUse) -> str:
        return f"{trait.readable} of {trait.attributes}" if trait.attributes > 1 else "yes" if trait.readable else "no"

    def advice(trait: TraitUse) -> str | None:
        return None if trait.help is None else "helps" if trait.help > 0 else "could go"

    ranked = sorted(traits, key=lambda trait: (-(trait.help or 0), -(trait.skill or 0)))
    rows = [(spoken(trait.name), seen(trait), trait.skill, trait.help, advice(trait)) for trait in ranked]
    return Table(("Trait", "Visible", "Skill", "Help", "Use"), rows, number_format=".2f")


def _render(template: str, **content: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("zsltool.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["METRICS"] = METRICS
    environment.filters.update(
        ablation_panels=ablation_panels,
        class_table=_class_table,
        curve_panels=curve_panels,
        embedding_figure=embedding_figure,
        error_table=_error_table,
        explained=_explained,
        figure_of=figure_of,
        history_panels=history_panels,
        profile_panel=profile_panel,
        radial_figure=radial_figure,
        sweep_panels=sweep_panels,
        thumbnail=_thumbnail,
        trait_table=_trait_table,
        vector=_vector,
        verdict=verdict,
    )
    page = environment.get_template(template).render(content)
    # A name taken from a folder can hold bytes that are not UTF-8.
    return page.encode(errors="backslashreplace").decode()


def report_page(report: Report) -> str:
    """The report's HTML, to be written as UTF-8."""
    return _render("report.html", title=report.title, report=report)


def ablation_page(ablation: Ablation) -> str:
    """An ablation's table and figure as HTML, to be written as UTF-8."""
    return _render("ablation.html", title=ablation.title, ablation=ablation)
