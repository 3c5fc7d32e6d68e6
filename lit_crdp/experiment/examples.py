"""A few clean, noisy and adversarial images, stored for reports, which read only files."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from lit_crdp.classifiers import Noisy
from lit_crdp.conventions import PASSES_IN_A_GRADIENT
from lit_crdp.execution import measuring, seeded
from lit_crdp.experiment.run import Run
from lit_crdp.networks.denoising import BehindDenoiser
from lit_crdp.runs import Evaluation, write_examples

IMAGES, MOST_STEPS, MOST_DRAWS = 8, 10, 2
_SHARE_OF_THE_JOB, _UNNOTICED_FLOPS = 0.005, 3e10


def save_examples(run: Run, evaluation: Evaluation) -> None:
    """The attack has the norm and radius of training, but few steps: it illustrates, and measures nothing."""
    model, chosen = run.classifier.to(run.device), run.images("test", IMAGES).to(run.device)
    clean, labels = chosen.batch(slice(None))
    attack = run.setup.defense.attack
    noisy = [one for one in model.modules() if isinstance(one, Noisy) and one.noise.placement == "input"]
    tensors = {"index": chosen.indices, "label": labels, "clean": clean}
    with measuring(model, clean.device), seeded(clean.device, "examples", run.setup.seed):
        if noisy:
            tensors["noisy"] = noisy[0].perturb(*noisy[0].prepare(clean))
            if isinstance(noisy[0].network, BehindDenoiser):
                tensors["denoised"] = noisy[0].network.denoiser(tensors["noisy"].clone())
        draws = min(attack.draws, MOST_DRAWS)
        passes = max(_SHARE_OF_THE_JOB * _passes_of(run, evaluation), _UNNOTICED_FLOPS / _flops(model, clean))
        if steps := min(attack.steps, MOST_STEPS, int(passes / (PASSES_IN_A_GRADIENT * len(clean) * draws))):
            attack = replace(attack, steps=steps, draws=draws, step_size=None)
            with suppress(RuntimeError):  # a classifier without gradients can still be certified
                tensors["adversarial"] = attack(model, clean, labels, "float32")
    arrays: dict[str, Any] = {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}
    write_examples(run.folder.path, attack=f"PGD at {attack.norm} {attack.radius:.4g}", **arrays)


def _passes_of(run: Run, evaluation: Evaluation) -> int:
    """At least so many, of training and of the test."""
    rows, epochs = evaluation.rows, run.folder.training["epochs"]
    trained = epochs and PASSES_IN_A_GRADIENT * epochs * run.data.count("train")
    return trained + (int(rows.samples.sum()) if "samples" in rows else len(rows))


def _flops(model: nn.Module, images: Tensor) -> int:
    """Of one pass. Unlike a timing, it gives the same pictures on every machine."""
    with FlopCounterMode(display=False) as counter:
        model(images[:1].clone())
    return max(counter.get_total_flops(), 1)
