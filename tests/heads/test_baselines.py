"""The field's baselines, against their equations written out."""

import numpy as np
import pytest
import scipy.linalg
import torch
import torch.nn.functional as F

from tests.heads.building import build, problem, scrambled
from zsltool import ZeroShotClassifier
from zsltool.backbone.features import Features
from zsltool.heads.base import Known
from zsltool.heads.generative.clswgan import Critic
from zsltool.heads.generative.softmax import BATCH_SIZE, fit_softmax, logits

BASELINES = ["ale", "devise", "sje", "sae", "cada-vae", "f-clswgan"]
SMALL = {
    "cada-vae": {
        "epochs": 40,
        "lr": 0.01,
        "hidden_share": 0.05,
        "unseen_examples": 60,
        "seen_examples": 30,
        "classifier_lr": 0.2,
    },
    "f-clswgan": {"epochs": 15, "hidden": 32, "unseen_examples": 30, "classifier_lr": 0.03},
}


def prepared(method, **values):
    torch.manual_seed(0)
    task, features, labels, classes = problem(images=30)
    head = build(method, task, paper=False, **values)

    def examples(tokens=False):
        return iter([(features, labels)])

    with torch.no_grad():
        head.prepare(examples, classes)
    return head, features, labels, classes, examples


@pytest.mark.parametrize(
    ("method", "of_violations"),
    [
        ("devise", sum),
        ("sje", lambda found: max(found, default=0)),
        ("ale", lambda found: sum(1 / rank for rank in range(1, len(found) + 1)) * sum(found) / max(len(found), 1)),
    ],
)
def test_a_ranking_loss_is_its_equation(method, of_violations):
    head, features, labels, classes, _ = prepared(method, margin=0.1, centre_attributes=False)
    scrambled(head)
    scores = (F.normalize(head.vector(features)) @ head.bilinear @ classes.seen.T).tolist()
    violations = [
        [0.1 + score - row[label] for other, score in enumerate(row) if other != label and 0.1 + score > row[label]]
        for row, label in zip(scores, labels.tolist(), strict=True)
    ]
    assert len({len(found) for found in violations}) > 2
    loss = head.losses(features, labels, classes)["ranking"]
    assert loss.item() == pytest.approx(np.mean([of_violations(found) for found in violations]), rel=1e-4)


@pytest.mark.parametrize("compare", ["features", "attributes"])
def test_sae_solves_its_sylvester_equation(compare):
    torch.manual_seed(0)
    task, features, labels, classes = problem(images=90)
    head = build("sae", task, paper=False, encoder_weight=0.5, compare=compare)
    head.fit(lambda tokens=False: iter([(features, labels)]), classes)
    x, s = head.vector(features).double().T.numpy(), classes.seen[labels].double().T.numpy()
    w = torch.tensor(scipy.linalg.solve_sylvester(s @ s.T, 0.5 * x @ x.T, 1.5 * s @ x.T)).float()
    images, rows = head.vector(features), classes.all
    images, rows = (images, rows @ w) if compare == "features" else (images @ w.T, rows)
    found = head.score(head.embed(features), head.represent(classes.known))
    torch.testing.assert_close(found, F.normalize(images) @ F.normalize(rows).T, atol=1e-4, rtol=0)


def test_cada_vaes_losses_are_the_papers_and_never_warm_up_again():
    head, features, labels, classes, _ = prepared("cada-vae", hidden_share=0.02, centre_inputs=False)
    scrambled(head).before_step(10, 100)
    torch.manual_seed(1)
    early = head.losses(features, labels, classes)
    head.before_step(99, 100)
    head.before_step(0, 100)
    torch.manual_seed(1)
    found = head.losses(features, labels, classes)
    torch.manual_seed(1)
    noise = torch.randn(2, len(labels), 1)

    inputs, vaes = (head.vector(features), classes.seen[labels]), (head.images, head.attributes)
    means, logs = zip(*(vae.encoder(x).chunk(2, 1) for vae, x in zip(vaes, inputs, strict=True)), strict=True)
    codes = [means[i] + logs[i].exp() * noise[i] for i in (0, 1)]
    normals = [torch.distributions.Normal(means[i], (logs[i] / 2).exp()) for i in (0, 1)]
    squares = (means[0] - means[1]).square() + (normals[0].scale - normals[1].scale).square()
    expected = {
        "reconstruction": sum((vaes[i].decoder(codes[i]) - inputs[i]).abs().sum() for i in (0, 1)),
        "cross": 2.37 * sum((vaes[i].decoder(codes[1 - i]) - inputs[i]).abs().sum() for i in (0, 1)),
        "kl": 0.25 * sum(torch.distributions.kl_divergence(n, torch.distributions.Normal(0, 1)).sum() for n in normals),
        "distance": 8.13 * squares.sum(1).sqrt().sum(),
    }
    for name, total in expected.items():
        assert found[name].item() == pytest.approx(total.item() / len(labels), rel=1e-4)
    shares = {name: (early[name] / found[name]).item() for name in found}
    assert shares == pytest.approx({"reconstruction": 1, "cross": 0, "kl": 10 / 93, "distance": 4 / 16}, rel=1e-4)


def test_the_gradient_penalty_is_autograds():
    torch.manual_seed(0)
    critic = Critic(7, 3, 11)
    torch.nn.init.normal_(critic.output)
    real, fake, attributes, mix = torch.randn(5, 7), torch.randn(5, 7), torch.randn(5, 3), torch.rand(5, 1)
    between = (mix * real + (1 - mix) * fake).requires_grad_()
    (slope,) = torch.autograd.grad(critic(between, attributes).sum(), between, create_graph=True)
    literal = (critic(fake, attributes) - critic(real, attributes)).mean() + (slope.norm(dim=1) - 1).square().mean()
    ours = sum(critic.losses(real, fake, attributes, mix))
    torch.testing.assert_close(ours, literal)
    torch.testing.assert_close(*(torch.autograd.grad(loss, critic.parameters()) for loss in (ours, literal)))


def test_the_critic_and_the_generator_take_turns():
    head, features, labels, classes, _ = prepared("f-clswgan", hidden=8, critic_steps=2)
    turns = []
    for step in range(6):
        head.zero_grad()
        head.before_step(step, 6)
        sum(head.losses(features, labels, classes).values()).backward()
        turns += {name.split(".")[0] for name, weight in head.named_parameters() if weight.grad is not None}
    assert turns == ["critic", "critic", "generator"] * 2


def test_the_softmax_takes_adams_steps_on_the_cross_entropy():
    torch.manual_seed(0)
    points, labels = torch.randn(BATCH_SIZE, 5), torch.arange(BATCH_SIZE) % 3
    rows = torch.zeros(3, 6, requires_grad=True)
    optimizer = torch.optim.Adam([rows], 0.01, betas=(0.5, 0.999))
    for _ in range(8):
        optimizer.zero_grad()
        F.cross_entropy(logits(points, rows), labels).backward()
        optimizer.step()
    torch.testing.assert_close(fit_softmax(points, labels, 3, 8, 0.01, torch.Generator()), rows, atol=1e-4, rtol=0)


@pytest.mark.parametrize("method", BASELINES)
def test_each_names_unseen_added_and_undescribed_classes(method):
    """Of 30 classes, 0 and 1 have photographs and no description, 24 to 26 are unseen, and 27 to 29 come later."""
    random = np.random.default_rng(0)
    attributes = F.normalize(torch.tensor(random.normal(size=(30, 8)), dtype=torch.float32))
    labels = np.arange(30).repeat(12)
    vectors = attributes.numpy()[labels] @ random.normal(size=(8, 99)) + 0.1 * random.normal(size=(len(labels), 99))
    attributes[:2] = 0
    settings = {"calibration": False, "precision": "float32", **SMALL.get(method, {})}
    estimator = ZeroShotClassifier(dict(enumerate(attributes[:27].numpy())), method, settings)
    model = estimator.fit(vectors[labels < 24], labels[labels < 24]).model_

    with torch.no_grad():
        rows = model.head.represent(Known(attributes, torch.arange(30) < 24))
        features = Features([], [torch.tensor(vectors[:, None], dtype=torch.float32)])
        scores = model.head.score(model.embed(features), rows).numpy()
    for group, rivals in ((range(2), range(24)), (range(24, 27), range(24, 30)), (range(27, 30), range(24, 30))):
        chosen = np.isin(labels, group)
        assert np.mean(rivals.start + scores[chosen][:, rivals].argmax(1) == labels[chosen]) > 0.6, group


@pytest.mark.parametrize("method", SMALL)
def test_a_stored_generative_head_takes_added_classes_as_if_the_table_had_held_them(method):
    head, _, _, classes, examples = prepared(method, **SMALL[method])
    reloaded = build(method, head.task, paper=False, **SMALL[method])
    order = torch.tensor([6, 0, 1, 2, 7, 3, 4, 5, 8])
    with torch.no_grad():
        head.fit(examples, classes._replace(unseen=classes.unseen[:1]))
        reloaded.load_state_dict(head.state_dict())
        head.fit(examples, classes)
        assert reloaded.represent(Known(classes.all[order], order < 6)).equal(head.represent(classes.known)[order])
