import shutil

import pytest
import torch
from lightning import Callback

from lit_crdp import PGD, Committee, Ensemble, Mixture, Noise, Noisy, load
from lit_crdp.classifiers import guarantee_of
from lit_crdp.cli import main
from lit_crdp.defenses import Member
from lit_crdp.errors import UserError
from lit_crdp.runs import RunFolder
from tests import tiny
from tests.small import SMALL, trained

IMAGES = torch.rand(4, 1, 28, 28)


def flat(network):
    return torch.cat([weight.detach().flatten() for weight in network.parameters()])


@pytest.fixture
def attacked(monkeypatch):
    """Each training attack's model and number of images."""
    calls, perturb = [], PGD.perturb

    def recording(self, model, images, *arguments):
        calls.append((model, len(images)))
        return perturb(self, model, images, *arguments)

    monkeypatch.setattr(PGD, "perturb", recording)
    return calls


def test_the_papers_members_each_meet_their_own_share_of_attacks_on_themselves(tmp_path, attacked):
    run = trained(
        tmp_path,
        "--config mnist-ensemble --data.root null --trainer.max_epochs 1 --model.radius_ramp_epochs 0",
    )
    members = list(run.classifier.members)
    assert attacked[:4] == list(zip(members, [64, 64, 32, 19], strict=False))
    assert len(members) == 5 and members[4] not in dict(attacked)
    assert not torch.allclose(flat(members[0]), flat(members[1]), atol=1e-3)
    assert torch.allclose(load(tmp_path)(IMAGES), run.classifier(IMAGES), atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "kind", "sensitivity"),
    [
        ({"vote": "hard"}, Noisy, 1),
        ({"vote": "sample"}, Noisy, 1),
        ({"vote": "hard", "shared_noise": False}, Committee, 2),
        ({"vote": "sample", "shared_noise": False}, Mixture, 1),
    ],
)
def test_noise_gets_its_sound_scale(settings, kind, sensitivity):
    ensemble = Ensemble([0] * 4, network="MLP", noise=Noise("gaussian", 0.5), **settings)
    ensemble.build((1, 28, 28), 10)
    guarantee = guarantee_of(ensemble.classifier, IMAGES)
    assert type(ensemble.classifier) is kind
    assert (guarantee.scale, guarantee.sensitivity["l2"]) == (0.5, sensitivity)


def test_the_whole_pipeline_trains_and_certifies(tmp_path):
    arguments = (
        "--config mnist-ensemble-crdp --data.root null --data.train_images 1280 --trainer.max_epochs 1 "
        "--model.optimizer.learning_rate 0.02 --model.attack.radius 0.3 --certification.images 32 "
        "--certification.samples 100 --certification.validation_images 8"
    )
    assert main(["fit", "--run_dir", tmp_path, *arguments.split(), *SMALL.split()]) == 0
    assert RunFolder(tmp_path).summary["certified_accuracy"]["0.25"] > 0.3


BOOSTED = "--config mnist-binary-boosted --trainer.max_epochs 6 --data.batch_size 32"


class Watch(Callback):
    def __init__(self, stop_at=None):
        self.weights, self.rates, self.stop_at = [], [], stop_at

    def on_train_epoch_start(self, trainer, defense):
        if trainer.current_epoch == self.stop_at:
            raise InterruptedError
        self.weights.append(torch.stack([flat(member) for member in defense.classifier.members]))
        self.rates.append(trainer.optimizers[0].param_groups[0]["lr"])


def test_boosting_trains_members_in_turn_against_the_mixture_and_resumes(tmp_path, attacked):
    run = trained(tmp_path / "whole", BOOSTED, [watch := Watch()])
    changed = (torch.stack(watch.weights).diff(dim=0) != 0).any(-1)
    assert changed.nonzero()[:, 1].tolist() == [0, 0, 1, 1, 2]
    members = list(run.classifier.members)
    assert [list(model.members) for model in dict(attacked)] == [members[:1], members[:2], members]
    assert watch.rates == pytest.approx(watch.rates[:2] * 3)
    assert run.folder.training["best_epoch"] >= 4

    for epoch in (2, 3):
        with pytest.raises(InterruptedError):
            trained(tmp_path / "parts", BOOSTED, [Watch(stop_at=epoch)])
    trained(tmp_path / "parts", BOOSTED)
    assert tiny.weights(tmp_path / "parts").equal(tiny.weights(tmp_path / "whole"))


def test_runs_are_assembled_into_a_folder_that_stands_alone(tiny_run, tmp_path, capsys):
    arguments = "--config mnist-quick --trainer.max_epochs 1 --certification.validation_images 0"
    other = trained(tmp_path / "other", f"{arguments} --model.noise.scale 0.25", images=640)
    command = ["fit", "--run_dir", tmp_path / "both", "--model", "Ensemble", "--model.vote", "sample"]
    command += ["--model.runs", tiny_run, other.folder.path, "--data", "MNIST", "--wandb.mode", "disabled"]
    command += ["--certification.images", 8, "--certification.samples", 50]
    assert main(command) == 2 and "name it with --model.network" in capsys.readouterr().err
    command += ["--model.network", tiny.NETWORK]
    assert main(command) == 2 and "trained on other images" in capsys.readouterr().err
    assert main([*command, "--data.train_images", 640]) == 0
    sources = [load(tiny_run, tiny.NETWORK), other.classifier]
    shutil.rmtree(tiny_run), shutil.rmtree(other.folder.path)
    with pytest.raises(UserError, match="outside lit_crdp"):
        load(tmp_path / "both")
    for member, source in zip(load(tmp_path / "both", tiny.NETWORK).members, sources, strict=True):
        assert flat(member).equal(flat(source)) and member.noise == source.noise
    assert RunFolder(tmp_path / "both").summary["noise"]["scale"] == 0.25


def test_boosting_adds_a_member_to_a_finished_run(tmp_path, attacked):
    first = trained(tmp_path / "first", "--model Adversarial --data MNIST --trainer.max_epochs 1")
    arguments = f"--model.runs {first.folder.path} --model.adversarial_ratios 1 --model.boosting true"
    run = trained(tmp_path / "more", f"--model Ensemble --data MNIST --trainer.max_epochs 1 {arguments}")
    assert flat(run.classifier.members[0]).equal(flat(first.classifier))
    assert list(attacked[-1][0].members) == list(run.classifier.members)


@pytest.mark.parametrize(
    "noise", ["", "--model.noise.scale 1", "--model.noise.scale 1 --model.shared_noise false"]
)
def test_a_trained_ensemble_gets_another_vote_without_training(tmp_path, noise):
    common = "--model Ensemble --data MNIST --certification.validation_images 0"
    members = "--model.adversarial_ratios 0 0 --model.network_args.width 8 --trainer.max_epochs 1"
    first = trained(tmp_path / "first", f"{common} {members} {noise}")
    trained(tmp_path / "second", f"{common} --model.runs {first.folder.path} --model.vote sample")
    second = load(tmp_path / "second")
    assert flat(second).equal(flat(first.classifier))
    assert type(second.network if noise else second) is Mixture


def test_no_member_can_name_outside_code():
    with pytest.raises(UserError, match="must be one of CoherentCNN"):
        Member(1.0, network=tiny.NETWORK)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--model.adversarial_ratios 1 2", "at most 1"),
        ("--model.adversarial_ratios []", "number of members"),
        ("--model.member_weights 0.5 0.5", "5 members need"),
        ("--model.vote threshold", "needs member_threshold"),
        ("--model.vote threshold --model.member_threshold 0.5 --model.positive_class 1", "two classes"),
        ("--model.boosting true", "ratio may be 0"),
        ("--model.boosting true --model.adversarial_ratios 1 1 --trainer.max_epochs 1", "at least 2"),
        ("--trainer.max_epochs 0", "stay random"),
        ("--model.runs nowhere", "not a run folder"),
        (
            "--model.noise.scale 1 --model.noise.placement first_layer --model.shared_noise true",
            "first layers",
        ),
        (
            '--model.members [{"adversarial_ratio":1,"noise":{"scale":1}},{"adversarial_ratio":1}]',
            "without noise",
        ),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(tmp_path, arguments, cause):
    with pytest.raises(UserError, match=cause):
        trained(tmp_path / "run", f"--model Ensemble --data MNIST {arguments}")
    assert not (tmp_path / "run").exists()


@pytest.mark.gpu
@pytest.mark.parametrize("noise", ["", "--model.noise.scale 0.25"])
def test_boosting_trains_on_the_gpu(tmp_path, noise):
    assert (
        main(["fit", "--run_dir", tmp_path, *BOOSTED.split(), *noise.split(), "--wandb.mode", "disabled"])
        == 0
    )
    summary = RunFolder(tmp_path).summary
    assert summary["device"] == "cuda" and summary["accuracy"] > 0.8
    assert main(["analyze", tmp_path, "--images", 32, "--samples", 100, "--draws", 2]) == 0
