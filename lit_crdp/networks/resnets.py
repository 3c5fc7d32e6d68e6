"""Residual networks (He et al. 2016) from torchvision's blocks. Importing those is slow, so it waits."""

from collections import OrderedDict
from pathlib import Path
from typing import Self

from torch import nn

from lit_crdp.errors import UserError, check_count
from lit_crdp.networks.preprocessing import Normalize, Resize
from lit_crdp.networks.weights import load_state, read_state

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
HUB_WEIGHTS = "timm/resnet18.a1_in1k"
_WEIGHT_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt")


class ResNet18(nn.Sequential):
    """An ImageNet ResNet-18 on enlarged images, with a new last layer (CRDP paper, section 3.4.1).

    Args:
        classes: Number of logits.
        weights: A Hugging Face model or a file with torchvision's names, or None for random weights.
        frozen: Train the last layer alone. Batch norm then keeps its statistics, in training mode too.
        size: The side to which images are resized.
    """

    def __init__(
        self, classes: int = 10, weights: str | None = HUB_WEIGHTS, frozen: bool = True, size: int = 224
    ) -> None:
        from torchvision.models import resnet18

        check_count("size", size, at_most=1024)
        if not isinstance(frozen, bool):
            raise UserError(f"frozen must be true or false, not {frozen!r}.")
        backbone = resnet18()
        del backbone.fc
        if weights is not None:
            state = read_state(_weights_file(str(weights)), backbone.state_dict())
            load_state(backbone, {key: state[key] for key in state if not key.startswith("fc.")}, weights)
        backbone.requires_grad_(not frozen)
        super().__init__(
            OrderedDict(
                normalize=Normalize(IMAGENET_MEAN, IMAGENET_STD),
                resize=Resize(size),
                **dict(backbone.named_children()),
                flatten=nn.Flatten(),
                fc=nn.Linear(512, classes),
            )
        )
        self.frozen = frozen
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.modules():
            if self.frozen and isinstance(module, nn.BatchNorm2d):
                module.eval()
        return self


class SmallResNet(nn.Sequential):
    """ResNet-18's layout for images of about 32 x 32: a 3 x 3 first layer, and no pooling after it.

    Args:
        classes: Number of logits.
        input_shape: Channels, height and width of an image.
        width: Channels of the first stage. Each of the three later stages doubles them.
    """

    def __init__(
        self, classes: int = 10, input_shape: tuple[int, int, int] = (3, 32, 32), width: int = 64
    ) -> None:
        check_count("width", width, at_most=512)
        super().__init__(
            OrderedDict(
                normalize=Normalize([0.5], [0.25]),
                conv1=nn.Conv2d(input_shape[0], width, 3, padding=1, bias=False),
                bn1=nn.BatchNorm2d(width),
                relu=nn.ReLU(),
                layer1=_stage(width, width),
                layer2=_stage(width, 2 * width),
                layer3=_stage(2 * width, 4 * width),
                layer4=_stage(4 * width, 8 * width),
                avgpool=nn.AdaptiveAvgPool2d(1),
                flatten=nn.Flatten(),
                fc=nn.Linear(8 * width, classes),
            )
        )


def _stage(before: int, after: int) -> nn.Sequential:
    """Two blocks. A stage that adds channels also halves the image."""
    from torchvision.models.resnet import BasicBlock

    if before == after:
        return nn.Sequential(BasicBlock(before, after), BasicBlock(after, after))
    shortcut = nn.Sequential(nn.Conv2d(before, after, 1, stride=2, bias=False), nn.BatchNorm2d(after))
    return nn.Sequential(BasicBlock(before, after, stride=2, downsample=shortcut), BasicBlock(after, after))


def _weights_file(weights: str) -> str:
    from huggingface_hub import hf_hub_download

    if weights.endswith(_WEIGHT_SUFFIXES) or Path(weights).expanduser().is_file():
        return weights
    try:
        return hf_hub_download(weights, "model.safetensors")
    except Exception as error:  # the hub's client raises its own types and those of its HTTP library
        raise UserError(
            f"The weights {weights} could not be downloaded ({type(error).__name__}).\n"
            f"Get model.safetensors from https://huggingface.co/{weights}, and give its path as the "
            "network's argument `weights`."
        ) from error
