"""`f-clswgan`: Xian, Lorenz, Schiele and Akata's feature-generating network (2018)."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from zsltool.backbone.features import Features
from zsltool.heads.base import Classes, Examples, Losses, Task
from zsltool.heads.generative.head import Generative, GenerativeSettings
from zsltool.heads.generative.softmax import logits
from zsltool.heads.layers import Centre, TwoLayers

SLOPE = 0.2


class CLSWGANSettings(GenerativeSettings):
    hidden: PositiveInt = 256
    """Hidden units of the generator, and of the critic. The authors have 4096."""
    critic_steps: PositiveInt = 5
    """The critic takes this many steps, and then the generator takes one."""
    lambda_penalty: NonNegativeFloat = 10
    """λ, the weight of the gradient penalty."""
    lambda_cls: NonNegativeFloat = 1
    """β, the weight of a seen-class classifier's cross-entropy on generated vectors."""
    seen_examples: PositiveInt = 300
    """The most photographs of each seen class that the classifier is trained on."""
    unseen_examples: PositiveInt = 300
    """How many examples of each unseen class are generated for the classifier."""


class Critic(nn.Module):
    """`D(x, a) = vᵀ LeakyReLU(Wx + Ua + b)`. A last bias would cancel in every loss."""

    def __init__(self, size: int, attributes: int, hidden: int) -> None:
        super().__init__()
        self.of_vectors, self.of_attributes = nn.Linear(size, hidden, bias=False), nn.Linear(attributes, hidden)
        self.output = nn.Parameter(torch.empty(hidden))

    def forward(self, vectors: Tensor, attributes: Tensor) -> Tensor:
        return self._values(self._hidden(vectors, attributes))

    def _hidden(self, vectors: Tensor, attributes: Tensor) -> Tensor:
        return self.of_vectors(vectors).float() + self.of_attributes(attributes)

    def _values(self, hidden: Tensor) -> Tensor:
        return (F.leaky_relu(hidden, SLOPE) * self.output).sum(-1)

    def losses(self, real: Tensor, fake: Tensor, attributes: Tensor, mix: Tensor) -> tuple[Tensor, Tensor]:
        """`D(fake) − D(real)`, and `(‖∇D‖ − 1)²` at `mix · real + (1 − mix) · fake`. `mix` is (B, 1)."""
        hidden = self._hidden(torch.stack([real, fake]), attributes)
        of_real, of_fake = self._values(hidden).mean(1)
        # The first layer is linear, so its outputs can be mixed in place of its inputs; and ∇D = Wᵀ(v ⊙ slopes).
        slopes = torch.where(hidden[1].lerp(hidden[0], mix) > 0, 1, SLOPE)
        gradients = (slopes * self.output) @ self.of_vectors.weight
        return of_fake - of_real, (gradients.float().norm(dim=1) - 1).square().mean()


class CLSWGAN(Generative):
    """A conditional Wasserstein GAN with a gradient penalty. An image's embedding is its scaled vector.

    All networks read vectors less their mean, and standardised attributes. That changes how fast they learn, and not
    what they can express.
    """

    Settings = CLSWGANSettings
    training_defaults: ClassVar = {
        "optimizer": "adam",
        "weight_decay": 0,
        "momentum": 0.5,
        "lr": 3e-3,
        "batch_size": 64,
        "steps_per_epoch": 18,
        "passes": 50,
    }
    seen_classifier: Tensor

    def __init__(self, settings: CLSWGANSettings, task: Task) -> None:
        super().__init__(settings, task)
        size = self.vector.size
        self.generator = TwoLayers(2 * task.attributes, settings.hidden, size, nn.LeakyReLU(SLOPE))
        self.standardize = Centre(task.attributes)
        self.critic = Critic(size, task.attributes, settings.hidden)
        for name, parameter in self.named_parameters():
            nn.init.normal_(parameter, std=0 if name.endswith("bias") else 0.02)
        self.seen_classifier = nn.Buffer(torch.zeros(task.seen_classes, size + 1))
        self.is_generators_turn = False

    def prepare(self, examples: Examples, classes: Classes) -> None:
        super().prepare(examples, classes)
        self.standardize.fit(classes.seen)
        self.seen_classifier = self.classifier(*self.first_photographs(examples), classes.unseen[:0])

    def before_step(self, step: int, steps: int) -> None:
        self.is_generators_turn = (step + 1) % (self.settings.critic_steps + 1) == 0

    def _fake(self, attributes: Tensor, noise: Tensor) -> Tensor:
        mean = self.vector.mean()
        return F.relu(self.generator(torch.cat([noise, attributes], 1)) + mean) - mean

    def losses(self, features: Features, labels: Tensor, classes: Classes) -> Losses:
        """The player who waits gets no gradient, so the optimiser passes over its weights."""
        real, attributes = self.embed(features), self.standardize(classes.seen[labels])
        with torch.set_grad_enabled(self.is_generators_turn):
            fake = self._fake(attributes, torch.randn_like(attributes))
        losses: Losses = dict.fromkeys(("critic", "penalty", "generator", "cls"), real.new_zeros(()))
        if self.is_generators_turn:
            fixed = {name: parameter.detach() for name, parameter in self.critic.named_parameters()}
            losses["generator"] = -torch.func.functional_call(self.critic, fixed, (fake, attributes)).mean()
            losses["cls"] = self.settings.lambda_cls * F.cross_entropy(logits(fake, self.seen_classifier), labels)
        else:
            mix = torch.rand(len(real), 1, device=real.device)
            losses["critic"], penalty = self.critic.losses(real.detach(), fake, attributes, mix)
            losses["penalty"] = self.settings.lambda_penalty * penalty
        if real.requires_grad:
            # A backbone that is being fine-tuned learns from the seen classes, and takes no part in the game.
            losses["backbone"] = F.cross_entropy(logits(real, self.seen_classifier), labels)
        return losses

    def embed(self, features: Features) -> Tensor:
        return self.vector(features) - self.vector.mean()

    def generate(self, attributes: Tensor, count: int, random: torch.Generator) -> Tensor:
        noise = torch.randn(count, len(attributes), generator=random).to(attributes.device)
        return self._fake(self.standardize(attributes).expand_as(noise), noise)
