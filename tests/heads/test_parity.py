"""Against what the authors' implementations compute."""

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

from tests.heads.building import build, plain, taps
from zsltool.backbone.features import Features
from zsltool.heads.base import Classes, Task
from zsltool.model.model import strip_prefix


def numbers(shared, name):
    tensors = load_file(shared / "parity" / f"{name}.safetensors")
    tensors = {name: t.float() if t.is_floating_point() else t for name, t in tensors.items()}
    return [strip_prefix(prefix, tensors) for prefix in ("w", "in", "out", "grad")]


def close(found, expected):
    torch.testing.assert_close(found.squeeze(), expected.squeeze(), atol=1e-3, rtol=1e-3)


def test_psvma(shared):
    weights, inputs, outputs, gradients = numbers(shared, "psvma_plus")
    task = Task(taps(3, (14, 14), 32), 12, 3, 6, inputs["word_vectors"])
    head = build("psvma+", task, scale=20, lambda_deb=0.2)
    head.load_state_dict(weights)
    features = Features.of(inputs["taps"].unbind(1), task.taps)
    classes = Classes(*F.normalize(inputs["class_attributes"]).split(6))

    granularities = head(features).granularities
    for ours, theirs in (("pooled", "pooled"), ("adapted", "adapted_attributes"), ("peaks", "affinity_peaks")):
        close(torch.stack([getattr(granularity, ours) for granularity in granularities], 1), outputs[theirs])
    close(head.score(head.embed(features), classes.all), outputs["scores_gzsl"])
    close(head.score(head.embed(features), classes.unseen), outputs["scores_zsl"])
    losses = plain(head.losses(features, inputs["labels"], classes))
    for name, weight in {"cls": 1, "sem": 0.5, "kl": 5, "deb": 0.2}.items():
        close(losses[name] / weight, outputs[f"loss_{name}"])
    close(total := sum(losses.values()), outputs["loss"])
    total.backward()
    assert gradients
    for name, expected in gradients.items():
        assert (head.get_parameter(name).grad - expected).norm() < 1e-3 * expected.norm()


def test_dppn(shared):
    weights, inputs, outputs, _ = numbers(shared, "dppn")
    task = Task(taps(1, (3, 3), 2048), 12, 1, 6)
    head = build("dppn", task, width=32, values_per_attribute=4).eval()
    head.load_state_dict(weights | {"reduce_norm.num_batches_tracked": torch.tensor(0)})
    features = Features.of([inputs["tokens"]], task.taps)
    classes = Classes(*F.normalize(inputs["class_attributes"]).split(6))

    representations, _ = head.localize(features)
    close(torch.stack([head.score(each, classes.all) for each in representations], 1), outputs["cosines"])
    close(torch.stack(head.category_logits(representations), 1), outputs["category_logits"])
    for name, loss in head.losses(features, inputs["labels"], classes).items():
        assert loss.item() == pytest.approx(outputs[f"loss_{name}"].item(), abs=1e-3)
