import pytest
import torch

from tests.backbone.building import backbone, noise
from zsltool.backbone.tuning import for_inference, for_training
from zsltool.runtime import onednn

CPU = torch.device("cpu")
pytestmark = pytest.mark.skipif(not onednn.is_usable(CPU, torch.float32), reason="needs oneDNN on an x86 processor")


@pytest.mark.parametrize("name", ["test_vit", "test_vit3", "test_convnext", "test_maxvit"])
def test_float32_on_onednn_gives_the_same_features_and_gradients(name, monkeypatch):
    monkeypatch.setattr(onednn, "_LEAST_WORK", 0)
    size = 160 if name == "test_maxvit" else 64
    plain, trained, packed = (backbone(name, size=size) for _ in range(3))
    results = []
    for network in (plain, for_training(trained, CPU, torch.float32)):
        network.unfreeze(range(network.depth - 1, network.depth + 1))
        network.use_checkpointing()
        (features,) = network(noise(size), [network.depth])
        features.sin().sum().backward()
        results.append([features, torch.cat([p.grad.flatten() for p in network.parameters() if p.requires_grad])])
    results[0].append(results[0][0])
    results[1].append(for_inference(packed, CPU, torch.float32)(noise(size), [packed.depth])[0])
    assert all((ours - theirs).norm() < 1e-4 * theirs.norm() for theirs, ours in zip(*results, strict=True))
    assert torch.nn.Linear not in map(type, trained.modules())
    assert (onednn.PackedLinear in map(type, packed.modules())) == (name == "test_vit")


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.mT, lambda x: x[:, 1:, 2:], lambda x: x[0, :, ::2]])
def test_a_linear_layer_on_onednn_takes_any_layout(view, monkeypatch):
    monkeypatch.setattr(onednn, "_LEAST_WORK", 0)
    torch.manual_seed(0)
    x = view(torch.randn(3, 9, 12)).requires_grad_()
    inputs = x, torch.randn(x.shape[-1], 10).T[::2].requires_grad_(), torch.randn(5, requires_grad=True)
    ours, theirs = (linear(*inputs) for linear in (onednn.linear, torch.nn.functional.linear))
    torch.testing.assert_close(ours, theirs)
    for loss in (torch.sum, torch.norm):
        torch.testing.assert_close(*(torch.autograd.grad(loss(y), inputs, retain_graph=True) for y in (ours, theirs)))
