import pytest
import torch

from lit_crdp.attacks import attack
from tests.attacks.linear import distances, image_task, truly_robust

RADII = {"linf": 0.04, "l2": 0.2, "l1": 0.6}


@pytest.mark.parametrize("boxed", [True, False])
@pytest.mark.parametrize("norm", RADII)
def test_linear_models_match_the_closed_form(norm, boxed):
    network, images, labels = image_task(classes=6, count=100)
    box = {} if boxed else {"box": None}
    result = attack(network, images, labels, norm, RADII[norm], **box)
    truth = truly_robust(network[1], images, labels, norm, RADII[norm], boxed)
    assert 0.05 < truth.double().mean() < 0.95
    assert torch.equal(result.robust == 1, truth)
    assert distances(result.points, images, norm).max() <= RADII[norm] + 1e-5
