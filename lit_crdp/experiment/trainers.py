"""Lightning Trainers, set up so that attacks work, no image is repeated and no checkpoint is half written."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from lightning import Callback, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.trainer.connectors.checkpoint_connector import _CheckpointConnector
from lightning.pytorch.trainer.connectors.signal_connector import _SignalConnector

from lit_crdp.callbacks import AtomicCheckpointIO
from lit_crdp.cluster import ranks
from lit_crdp.errors import UserError, check_choice
from lit_crdp.execution import keep_freed_memory, native_precision
from lit_crdp.experiment.ddp import RanksAsNodes
from lit_crdp.experiment.hardware import own_device
from lit_crdp.experiment.reading import as_list

FIXED: dict[str, Any] = {
    "enable_checkpointing": False,
    "inference_mode": False,
    "num_sanity_val_steps": 0,
    "use_distributed_sampler": False,
}
TRAINER_DEFAULTS = {"devices": 1, "logger": False, "enable_model_summary": False, **FIXED}
_EXPECTED_WARNINGS = (
    ".*GPU available but not used",
    ".*in eval mode at the start of training",
    ".*LeafSpec",
    ".*`srun` command",
)


class _NamedCheckpointsOnly(_CheckpointConnector):
    """Under SLURM, Lightning would load any hpc_ckpt_N.ckpt in the working directory, and has no switch."""

    @property
    def _hpc_resume_path(self) -> None:
        return None


class _SignalsLeftAlone(_SignalConnector):
    """Lightning's handler of SIGTERM broadcasts, which hangs unless every rank is at the same place."""

    def register_signal_handlers(self) -> None:
        pass


def new_trainer(settings: Mapping[str, Any], callbacks: Sequence[Callback] = (), stages: int = 1) -> Trainer:
    """Trains on all ranks."""
    hardware, settings = settings, {**TRAINER_DEFAULTS, **settings, **own_device(settings)}
    if ranks.size > 1:
        settings["num_nodes"] = ranks.size
        if settings.get("strategy", "auto") in ("auto", "ddp"):
            settings["strategy"] = "ddp_find_unused_parameters_true" if stages > 1 else "ddp"
    if settings.get("precision") is None:
        settings["precision"] = default_precision(hardware)
    return _checked(settings | {"callbacks": [*as_list(settings.get("callbacks")), *callbacks]})


def default_precision(hardware: Mapping[str, Any]) -> str:
    device = evaluating_trainer(hardware).strategy.root_device
    return "bf16-mixed" if native_precision(device) == "bfloat16" else "32-true"


def evaluating_trainer(hardware: Mapping[str, Any], callbacks: Sequence[Callback] = ()) -> Trainer:
    """On this rank's device alone: an evaluation shares out its images, and exchanges no tensors."""
    return _checked({**TRAINER_DEFAULTS, **own_device(hardware), "callbacks": list(callbacks)})


def _checked(settings: Mapping[str, Any]) -> Trainer:
    keep_freed_memory()  # only the command line makes Trainers, and it may tune its process
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for message in _EXPECTED_WARNINGS:
        warnings.filterwarnings("ignore", message)
    plugins = [*as_list(settings.get("plugins")), AtomicCheckpointIO(), RanksAsNodes()]
    try:
        trainer = Trainer(**{**settings, **FIXED, "enable_progress_bar": False, "plugins": plugins})
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise UserError(f"trainer: {' '.join(str(error).split())}") from error
    trainer._checkpoint_connector = _NamedCheckpointsOnly(trainer)
    trainer._signal_connector = _SignalsLeftAlone(trainer)
    check_choice("trainer.accelerator", trainer.strategy.root_device.type, ("cpu", "cuda"))
    check_choice("trainer.precision", trainer.precision, ("32-true", "bf16-mixed", "16-mixed"))
    if getattr(trainer.strategy, "_start_method", "popen") != "popen":
        raise UserError(
            "trainer.strategy must not spawn or fork, since each rank is a command already. Use ddp."
        )
    return trainer
