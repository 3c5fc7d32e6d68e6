import math

import pytest
import torch
from lightning import Trainer
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from lit_crdp import CRDP, PGD, Adversarial, Noise, Standard
from lit_crdp.defenses import Augmentation, Optimization
from lit_crdp.defenses.losses import divergence
from lit_crdp.errors import UserError

GREY, LABELS = torch.full((64, 1, 4, 4), 0.5), torch.arange(64) % 2
ATTACK = PGD("linf", radius=0.2, steps=4, step_size=0.1)
QUIET = {
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}


class Recorder(nn.Sequential):
    """Keeps the batches that it is trained on."""

    def __init__(self):
        super().__init__(nn.Flatten(), nn.Linear(16, 2))
        self.batches = []

    def forward(self, images):
        if self.training:
            self.batches.append(images.detach().float())
        return super().forward(images)


def train(kind, epochs=1, precision="32-true", network=None, **settings):
    defense = kind(network=network or Recorder(), **settings)
    trainer = Trainer(max_epochs=epochs, accelerator="cpu", precision=precision, limit_val_batches=0, **QUIET)
    trainer.fit(defense, DataLoader(TensorDataset(GREY, LABELS), batch_size=64))
    return defense


def shifts(defense):
    """For each training batch, how far each image is from the clean one."""
    return [(batch - 0.5).abs().flatten(1).amax(1) for batch in defense.classifier.batches]


@pytest.mark.parametrize(("ratio", "attacked"), [(0, 0), (0.3, 19), (0.5, 32), (1, 64)])
def test_the_ratio_of_each_batch_is_replaced(ratio, attacked):
    (shift,) = shifts(train(Adversarial, adversarial_ratio=ratio, attack=ATTACK))
    assert shift.tolist() == pytest.approx([0.2] * attacked + [0] * (64 - attacked))


def test_standard_training_attacks_nothing():
    assert shifts(train(Standard))[0].max() == 0
    with pytest.raises(UserError, match="use Adversarial"):
        Standard(adversarial_ratio=0.5)


def test_ramps():
    ramps = {"ratio_ramp_epochs": 2, "radius_ramp_epochs": 4}
    seen = shifts(train(Adversarial, epochs=5, adversarial_ratio=0.5, attack=ATTACK, **ramps))
    assert [(shift > 0).sum() for shift in seen] == [16, 32, 32, 32, 32]
    assert [shift.max().item() for shift in seen] == pytest.approx([0.05, 0.1, 0.15, 0.2, 0.2])


def test_training_noise_is_fresh_for_each_draw_and_epoch():
    defense = train(CRDP, epochs=2, noise=Noise(scale=0.5), adversarial_ratio=0, draws=3, consistency=1)
    rows = torch.cat(defense.classifier.network.batches)
    assert len(rows.unique(dim=0)) == 2 * 3 * 64
    assert (rows - 0.5).std() == pytest.approx(0.5, rel=0.05)


def test_laplace_noise_is_clamped_unless_told_otherwise():
    def widest(noise):
        return train(CRDP, noise=noise, adversarial_ratio=0).classifier.network.batches[0].max()

    assert widest(Noise("laplace", scale=2.0)) == 1
    assert widest(Noise("laplace", scale=2.0, clamp=False)) > 5


def test_trades_keeps_the_clean_images_and_adds_their_examples():
    (shift,) = shifts(train(Adversarial, adversarial_ratio=0.5, attack=ATTACK, trades=6))
    assert shift.tolist() == pytest.approx([0] * 64 + [0.2] * 32)


def test_divergence_matches_torch():
    reference, logits = torch.randn(2, 3, 5, 4)
    target = torch.distributions.Categorical(reference.softmax(-1).mean(0))
    expected = torch.distributions.kl_divergence(target, torch.distributions.Categorical(logits=logits)).mean(
        0
    )
    torch.testing.assert_close(divergence(reference, logits), expected)


@pytest.mark.parametrize("placement", ["input", "first_layer"])
def test_every_parameter_learns_in_a_mixed_precision_adversarial_step(placement):
    network = nn.Sequential(nn.Conv2d(1, 64, 3), nn.Flatten(), nn.Linear(256, 100), nn.Linear(100, 2))
    before = [weight.clone() for weight in network.parameters()]
    noise = Noise(scale=0.1, placement=placement)
    train(CRDP, precision="bf16-mixed", network=network, noise=noise, attack=ATTACK, trades=1)
    assert not any(now.equal(then) for now, then in zip(network.parameters(), before, strict=True))


def test_the_schedule_warms_up_and_then_follows_a_cosine():
    factors = [Optimization(warmup=0.1).rate_factor(step, 100) for step in (0, 4, 9, 55, 100)]
    assert factors == pytest.approx([0.1, 0.5, 1, 0.5, 0])
    assert Optimization(schedule="constant", warmup=0).rate_factor(7, math.inf) == 1


def test_weight_averaging_keeps_the_moving_average():
    def final_bias(epochs, **averaging):
        torch.manual_seed(0)
        optimizer = Optimization("sgd", 0.1, schedule="constant", warmup=0, **averaging)
        return train(Standard, epochs, optimizer=optimizer).classifier[1].bias

    torch.testing.assert_close(
        final_bias(2, weight_averaging=0.75), 0.75 * final_bias(1) + 0.25 * final_bias(2)
    )


def test_augmentation_moves_whole_pixels_and_mirrors():
    image = torch.zeros(400, 1, 5, 8)
    image[..., 2, 1] = 1
    moved = Augmentation(shift=1, flip=True)(image)
    places = {tuple(place[2:]) for place in (moved > 0.999).nonzero().tolist()}
    assert places == {(row, column) for row in (1, 2, 3) for column in (0, 1, 2, 5, 6, 7)}


def test_rotation_keeps_the_distance_from_the_centre():
    image = torch.zeros(50, 1, 21, 41)
    image[..., 10, 28] = 1
    turned = Augmentation(rotate=180)(image).flatten(1).argmax(1)
    assert torch.hypot(turned // 41 - 10.0, turned % 41 - 20.0).tolist() == pytest.approx([8] * 50, abs=0.75)
