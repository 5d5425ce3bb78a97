"""`cada-vae`: Schönfeld et al.'s cross- and distribution-aligned variational autoencoders (2019)."""

from typing import ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from zsltool.backbone.features import Features
from zsltool.heads.base import Classes, Examples, Losses, Task
from zsltool.heads.generative.head import Generative, GenerativeSettings
from zsltool.heads.layers import TwoLayers

IMAGE_HIDDEN, ATTRIBUTE_HIDDEN = (1560, 1660), (1450, 665)
"""The authors' hidden layers: the encoder's, and the decoder's."""
KL_RAMP, CROSS_RAMP, DISTANCE_RAMP = (0, 0.93), (0.21, 0.75), (0.06, 0.22)
"""The shares of training between which each term's weight rises from 0."""


class CADAVAESettings(GenerativeSettings):
    latent: PositiveInt = 64
    """The size of the latent space that images and attributes share."""
    hidden_share: PositiveFloat = 0.33
    """The hidden layers' sizes, as a share of the authors' 1560, 1660, 1450 and 665."""
    centre_inputs: bool = True
    """Subtract the inputs' mean before each encoder, and add it after each decoder. The authors do not."""
    lambda_kl: NonNegativeFloat = 0.25
    """β, the final weight of the KL divergence."""
    lambda_cross: NonNegativeFloat = 2.37
    """The final weight of the cross-reconstruction."""
    lambda_distance: NonNegativeFloat = 8.13
    """δ, the final weight of the Wasserstein distance between an image's Gaussian and its class's."""
    classifier_epochs: PositiveInt = 21
    """The classifier's passes over those examples, in batches of 256."""
    classifier_lr: PositiveFloat = 3e-3
    """The classifier's learning rate."""


class Gaussians(NamedTuple):
    """Each is (B, latent)."""

    mean: Tensor
    log_variance: Tensor

    def sample(self, noise: Tensor) -> Tensor:
        """As in the authors' code, `noise` is one number a sample, (B, 1), and the variance scales it."""
        return self.mean + self.log_variance.exp() * noise

    def divergence(self) -> Tensor:
        """From the standard normal."""
        return (self.mean.square() + self.log_variance.exp() - self.log_variance - 1).sum(1) / 2

    def distance(self, other: "Gaussians") -> Tensor:
        deviations = (self.log_variance / 2).exp() - (other.log_variance / 2).exp()
        return torch.cat([self.mean - other.mean, deviations], 1).norm(dim=1)


class VAE(nn.Module):
    def __init__(self, size: int, hidden: tuple[int, int], settings: CADAVAESettings) -> None:
        super().__init__()
        encoder_hidden, decoder_hidden = (max(round(units * settings.hidden_share), 1) for units in hidden)
        self.encoder = TwoLayers(size, encoder_hidden, 2 * settings.latent, F.relu)
        self.decoder = TwoLayers(settings.latent, decoder_hidden, size, F.relu)
        for layer in (self.encoder.fc1, self.encoder.fc2, self.decoder.fc1, self.decoder.fc2):
            nn.init.xavier_uniform_(layer.weight, gain=0.5)
            nn.init.zeros_(layer.bias)
        self.mean: Tensor = nn.Buffer(torch.zeros(size))
        """The inputs' mean. The biases could stand for it, but training is then many times slower."""

    def encode(self, inputs: Tensor) -> Gaussians:
        return Gaussians(*self.encoder(inputs - self.mean).float().chunk(2, 1))

    def errors(self, codes: Tensor, targets: Tensor) -> Tensor:
        """The mean L1 distance to `targets` (B, size), for each set of `codes` (2, B, latent)."""
        return (self.decoder(codes).float() + self.mean - targets).abs().sum(2).mean(1)


class CADAVAE(Generative):
    """An image's embedding is its latent mean."""

    Settings = CADAVAESettings
    training_defaults: ClassVar = {
        "optimizer": "adam",
        "weight_decay": 0,
        "lr": 2e-3,
        "batch_size": 128,
        "passes": 30,
        "min_steps": 400,
        "max_steps": 2000,
    }
    progress: Tensor

    def __init__(self, settings: CADAVAESettings, task: Task) -> None:
        super().__init__(settings, task)
        self.images = VAE(self.vector.size, IMAGE_HIDDEN, settings)
        self.attributes = VAE(task.attributes, ATTRIBUTE_HIDDEN, settings)
        self.progress = nn.Buffer(torch.zeros(()))

    def prepare(self, examples: Examples, classes: Classes) -> None:
        super().prepare(examples, classes)
        if self.settings.centre_inputs:
            self.images.mean, self.attributes.mean = self.vector.mean(), classes.seen.mean(0)

    def before_step(self, step: int, steps: int) -> None:
        # It never falls, so that fine-tuning goes on with the final weights of the losses.
        self.progress.clamp_(min=step / steps)

    def _ramp(self, start: float, end: float) -> Tensor:
        return ((self.progress - start) / (end - start)).clamp(0, 1)

    def losses(self, features: Features, labels: Tensor, classes: Classes) -> Losses:
        images, attributes, settings = self.vector(features), classes.seen[labels], self.settings
        of_images, of_attributes = self.images.encode(images), self.attributes.encode(attributes)
        noise = torch.randn(2, len(labels), 1, device=labels.device)
        codes = torch.stack([of_images.sample(noise[0]), of_attributes.sample(noise[1])])
        # A backbone that is being fine-tuned could otherwise lower the loss by making all images alike.
        own, cross = self.images.errors(codes, images.detach()) + self.attributes.errors(codes, attributes).flip(0)
        divergence = (of_images.divergence() + of_attributes.divergence()).mean()
        distance = of_images.distance(of_attributes).mean()
        return {
            "reconstruction": own,
            "kl": settings.lambda_kl * self._ramp(*KL_RAMP) * divergence,
            "cross": settings.lambda_cross * self._ramp(*CROSS_RAMP) * cross,
            "distance": settings.lambda_distance * self._ramp(*DISTANCE_RAMP) * distance,
        }

    def embed(self, features: Features) -> Tensor:
        return self.images.encode(self.vector(features)).mean

    def encode(self, features: Features) -> Tensor:
        return torch.cat(self.images.encode(self.vector(features)), 1)

    def seen_points(self, encoded: Tensor, labels: Tensor, random: torch.Generator) -> tuple[Tensor, Tensor]:
        """A class with few photographs repeats them, with new noise, until it has `seen_examples`."""
        counts, turns = labels.bincount()[:, None], torch.arange(self.settings.seen_examples, device=labels.device)
        chosen = labels.argsort(stable=True)[(counts.cumsum(0) - counts + turns % counts).flatten()]
        noise = torch.randn(len(chosen), 1, generator=random).to(encoded.device)
        return Gaussians(*encoded[chosen].chunk(2, 1)).sample(noise), labels[chosen]

    def generate(self, attributes: Tensor, count: int, random: torch.Generator) -> Tensor:
        noise = torch.randn(count, 1, generator=random).to(attributes.device)
        return self.attributes.encode(attributes[None]).sample(noise)
