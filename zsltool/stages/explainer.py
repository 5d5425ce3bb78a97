"""Gathering what a run saw in one photograph, for `explain` and the report."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch

from zsltool.backbone.features import Features
from zsltool.backbone.network import Backbone
from zsltool.data.encoding import readable
from zsltool.data.images import open_image
from zsltool.data.record import ImageRef
from zsltool.features.encoder import Decoded
from zsltool.model.account import account
from zsltool.model.resemblance import resemblance_map
from zsltool.report import content
from zsltool.stages.predict import Classifier
from zsltool.workflow.neighbours import TrainingPhotographs

TRAITS_SHOWN, LACKING_NAMED, NEIGHBOURS, NEIGHBOUR_SIDE = 4, 3, 3, 300


class Explainer:
    """For a run that has an encoder. With `views`, each trait also gets the head's own attention maps."""

    def __init__(self, classifier: Classifier, training: TrainingPhotographs | None = None, views: bool = False):
        assert classifier.model.encoder
        self.classifier, self.training, self.views = classifier, training, views
        self.model, self.encoder, self.table = classifier.model, classifier.model.encoder, classifier.classes

    @cached_property
    def _network(self) -> Backbone:
        """The encoder's own is packed for speed, and has no gradients."""
        return self.encoder.load().to(self.model.hardware.device)

    @torch.no_grad()
    def __call__(
        self, image: ImageRef, attributes: Sequence[int] = (), truth: str | None = None
    ) -> content.Explanation:
        """Without `attributes`, the traits in the photograph that best tell the prediction from the runner-up."""
        model, traits, photo = self.model, self.classifier.traits, open_image(image)
        look = self.encoder.look(decoded := self.encoder.decode([image]))
        embedding = model.embed(features := self.encoder.features_of(look.maps))
        answers = model.answers(embedding)
        first, second = pair = np.argsort(-answers.scores[0], kind="stable")[:2].tolist()
        is_none, shown, lacking = bool(answers.is_none[0]), list(attributes), list[int]()

        observed = matches = patches = None
        if traits and model.reader:
            patches = model.patches(features, look.pixels)
            observed = traits.within_range(model.reader.observe(patches)[0].cpu().numpy())
            matches = traits.matches(observed)
            if not (shown or is_none):
                shown, lacking = traits.telling(observed, first, second, TRAITS_SHOWN)
        if self.views and not shown:
            differences = np.ptp(self.table.attributes[pair], axis=0) * readable(self.table.encoding)
            shown = [at for at in np.argsort(-differences)[:TRAITS_SHOWN].tolist() if differences[at]]
        parts = account(model, embedding, matches, first, second)

        def candidate(row: int) -> content.Candidate:
            probability = None if model.decision.temperature is None else float(answers.probabilities[0, row])
            return content.Candidate(self.table.names[row], bool(self.table.seen[row]), probability)

        def trait(attribute: int, heat: np.ndarray | None = None) -> content.Trait:
            values = self.table.attributes[:, attribute]
            reading = self._reading(attribute)
            return content.Trait(
                self.table.attribute_names[attribute],
                tuple(float(values[row]) if self.table.attributes[row].any() else None for row in pair),
                (min(float(values.min()), 0), float(values.max())),
                reading,
                float(observed[attribute]) if reading and observed is not None else None,
                float(parts.traits[attribute]),
                heat if reading else None,
            )

        heats: list[np.ndarray | None] = [None] * len(shown)
        if model.reader and patches:
            heats = list(model.reader.maps(patches, shown, model.head.task.taps[-1].grid)[0].cpu().numpy())
        resemblance = None if is_none else resemblance_map(model, self._network, look.pixels, first)
        left, top, right, bottom = look.regions[0]
        return content.Explanation(
            photo,
            (left * photo.width, top * photo.height, right * photo.width, bottom * photo.height),
            candidate(first),
            candidate(second),
            content.Lead(float(parts.traits.sum()), parts.look, parts.handicap),
            [trait(attribute, heat) for attribute, heat in zip(shown, heats, strict=True)],
            [trait(attribute) for attribute in lacking[:LACKING_NAMED]],
            is_none,
            None if resemblance is None else resemblance.cpu().numpy(),
            self._neighbours(decoded, features),
            self._views(features, shown) if self.views else [],
            self.classifier.why_no_traits,
            image.path.name,
            truth,
            model.recalls(embedding, first),
        )

    def _reading(self, attribute: int) -> content.Reading | None:
        traits = self.classifier.traits
        if not (traits and traits.is_read[attribute]):
            return None
        if not traits.is_reliable[attribute]:
            return "unreliable"
        return "measured" if traits.is_colour[attribute] else "estimated"

    def _neighbours(self, decoded: Decoded, features: Features) -> list[content.Neighbour]:
        if not self.training:
            return []
        # The cache holds what the backbone gave before any fine-tuning.
        pooled = (self.encoder.finder.features(decoded) if self.encoder.finder else features).pooled[-1]
        nearest = self.training.nearest(pooled[0, 0].cpu().numpy(), NEIGHBOURS)
        return [content.Neighbour(str(ref.path), name, open_image(ref, NEIGHBOUR_SIDE)) for ref, name in nearest]

    def _views(self, features: Features, shown: list[int]) -> list[content.View]:
        with self.model.hardware.autocast():
            views = self.model.head.views(features, self.model.attributes)
        return [content.View(view.caption, view.maps[shown].float().cpu().numpy()) for view in views]
