"""min_distance beside adv-lib's minimum-norm attacks, and its curve beside the standard suite.

pip install --no-deps --target .peers -r benchmarks/peers.txt
PYTHONPATH=.peers python -m benchmarks.curve --models lenet --norms l2
"""

import argparse
import sys
from functools import partial
from types import ModuleType

import torch

import lit_crdp
from benchmarks.outside_models import kept, task, timed
from lit_crdp.conventions import PASSES_IN_A_GRADIENT
from lit_crdp.execution import keep_freed_memory
from lit_crdp.threat import NORMS

STEPS = 1000
IMAGES = {"lenet": 100, "resnet": 40}
RADII = {
    "lenet": {"l1": (1.5, 2.5, 4), "l2": (0.75, 1, 1.5), "linf": (0.3, 0.33, 0.35)},
    "resnet": {"l1": (0.25, 0.5, 1), "l2": (0.05, 0.1, 0.2), "linf": (0.25 / 255, 0.5 / 255, 1 / 255)},
}


def peers(norm):
    # adv-lib imports this plotting client, and uses it only if asked to.
    sys.modules.setdefault("visdom", ModuleType("visdom"))
    from adv_lib.attacks import ddn, fmn, pdpgd

    order = NORMS[norm].order
    found = {"DDN": partial(ddn, steps=STEPS, levels=None)} if norm == "l2" else {}
    # FMN's paper takes larger steps in linf.
    found["FMN"] = partial(fmn, norm=order, steps=STEPS, α_init=10 if norm == "linf" else 1)
    return found | {"PDPGD": partial(pdpgd, norm=order, num_steps=STEPS)}


def peer_distances(peer, network, images, labels, norm):
    """As min_distance gives them: 0 where the network is wrong anyway, and inf where the peer failed."""
    torch.manual_seed(0)
    right = network(images).argmax(1) == labels
    points = images.clone()
    points[right] = peer(network, images[right], labels[right]).detach()
    logits = network(points)
    # A point on the boundary counts for the peer, though rounding may put it on either side.
    own = logits.gather(1, labels[:, None]).squeeze(1)
    fooled = logits.scatter(1, labels[:, None], -torch.inf).amax(1) > own - 1e-4
    return NORMS[norm].length(points - images).where(fooled, torch.inf)


def costed(work, network):
    """The result, and its cost in seconds and in forward passes, of which a gradient counts as several."""
    passes = []

    def count(module, inputs):
        passes.append(len(inputs[0]) * (PASSES_IN_A_GRADIENT if inputs[0].requires_grad else 1))

    with network.register_forward_pre_hook(count):
        result, seconds = timed(work)
    return result, f"{seconds:.1f} s and {sum(passes):,} passes"


def compare(model, norm, count, keep, suites):
    problem = task(model, count)
    distances, cost = costed(partial(lit_crdp.min_distance, *problem, norm), problem[0])
    print(f"\n{model}, {norm}, {count} images")
    print(f"{'min_distance':14}median {distances.median():.5g}, {cost}")
    for name, peer in peers(norm).items():
        work = partial(timed, partial(peer_distances, peer, *problem, norm))
        theirs, their_seconds = kept(keep, f"{name}-{model}-{norm}-{count}", work)
        nearer = (theirs < 0.99 * distances).sum()
        print(f"{name:14}median {theirs.median():.5g}, {their_seconds:.1f} s, 1% nearer on {nearer} images")
    for radius in RADII[model][norm]:
        line = f"radius {radius:<8.3g}curve {(distances > radius).double().mean():.1%}"
        if suites:
            suite, cost = costed(partial(lit_crdp.robust_accuracy, *problem, norm, radius), problem[0])
            line += f", suite {suite:.1%} in {cost}"
        print(line, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", nargs="+", choices=IMAGES, default=list(IMAGES))
    parser.add_argument("--norms", nargs="+", choices=NORMS, default=list(NORMS))
    parser.add_argument("--images", type=int)
    parser.add_argument("--keep", metavar="FOLDER", help="store the peers' results here, and reuse them")
    parser.add_argument("--no_suites", action="store_true")
    given = parser.parse_args()
    keep_freed_memory()
    for model in given.models:
        for norm in given.norms:
            compare(model, norm, given.images or IMAGES[model], given.keep, not given.no_suites)
