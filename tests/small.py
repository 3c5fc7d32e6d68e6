"""Runs of the MLP that are trained and no more, which takes a fraction of a whole `fit`."""

from lit_crdp.experiment.config import instantiate, resolve
from lit_crdp.experiment.training import prepare, train
from lit_crdp.runs import RunFolder

SMALL = "--model.network MLP --model.attack.steps 1 --trainer.accelerator cpu --wandb.mode disabled"


def trained(run_dir, arguments, callbacks=(), images=128):
    config, folder = resolve(f"{arguments} {SMALL} --data.train_images {images}".split()), RunFolder(run_dir)
    run = prepare(instantiate(config), folder)
    with folder.locked():
        folder.claim(config)
        train(run, callbacks)
    return run
