"""Names of other libraries that have no public counterpart. Run this before raising a bound on a version."""

from pkgutil import resolve_name

import pytest
from lightning import Trainer
from lightning.pytorch.strategies import DDPStrategy
from torch import nn


@pytest.mark.parametrize(
    "name",
    [
        "lightning.pytorch.trainer.connectors.checkpoint_connector:_CheckpointConnector._hpc_resume_path",
        "lightning.pytorch.trainer.connectors.signal_connector:_SignalConnector.register_signal_handlers",
        "optuna.storages:RDBStorage._get_stale_trial_ids",
        "torch:_foreach_copy_",
        "torch.cpu:_is_avx512_bf16_supported",
        "torch:ops.mkldnn._convolution_pointwise",
        "torch:ops.mkldnn._linear_pointwise",
        "torch:ops.mkldnn._reorder_convolution_weight",
        "torch:ops.mkldnn._reorder_linear_weight",
        "torch:ops.aten.add.Tensor._schema.is_mutable",
        "torch.utils._python_dispatch:TorchDispatchMode",
        "torch.utils._pytree:tree_map_only",
        "wandb:Config._load_defaults",
        "wandb.sdk.lib.wbauth:authenticate_session",
        "wandb.sdk.wandb_setup:_WandbSetup.settings",
    ],
)
def test_the_name_exists(name):
    assert resolve_name(name) is not None


def test_a_module_keeps_its_parts_and_hooks_in_these_dictionaries():
    layer = nn.Linear(1, 1)
    layer.register_forward_hook(print), layer.register_forward_pre_hook(print)
    assert layer._parameters["weight"] is layer.weight and nn.Sequential(layer)._modules == {"0": layer}
    assert list(layer._forward_hooks.values()) == list(layer._forward_pre_hooks.values()) == [print]
    assert not layer._backward_hooks


def test_a_trainer_has_these_parts():
    trainer = Trainer(logger=False)
    assert trainer._checkpoint_connector.trainer is trainer._signal_connector.trainer is trainer
    assert DDPStrategy(start_method="spawn")._start_method == "spawn"
    assert callable(trainer.fit_loop._data_source.dataloader)
