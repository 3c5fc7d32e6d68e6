"""From what `evaluate` is told to the configs of ordinary runs, one for each noise scale."""

import logging
from dataclasses import asdict, dataclass
from math import prod
from pathlib import Path
from typing import Any

from lit_crdp.attacks.evaluation import suite_name
from lit_crdp.certification import Reach
from lit_crdp.certification.radius import RadiusRule
from lit_crdp.certification.settings import FAILURE_PROBABILITY
from lit_crdp.data import DATA_MODULES, ImageData
from lit_crdp.data.files import MOST_IMAGE_SIDE, FileData
from lit_crdp.errors import UserError, check_count, suggestion
from lit_crdp.experiment.class_map import output_settings
from lit_crdp.experiment.config import Config, Setup, instantiate, resolve_settings
from lit_crdp.experiment.reading import Settings
from lit_crdp.names import system_path
from lit_crdp.networks.hub import hub_model
from lit_crdp.noise import Guarantee, Noise
from lit_crdp.outside import is_hub_name, is_import_path
from lit_crdp.threat import get_norm

log = logging.getLogger(__name__)
_USUAL_RADII = {"l1": [0.5, 1.0], "l2": [0.25, 0.5], "linf": [0.5 / 255, 1 / 255]}
_BY_SUFFIX = {
    ".csv": "ImageList",
    ".tsv": "ImageList",
    ".txt": "ImageList",
    ".npz": "Arrays",
    ".pt": "Arrays",
}
_MOST_SIDE_IN_A_HUB_NETWORK = 512  # larger files are scaled once, and not in every noisy pass
# At this share of what the samples can reach, the largest radius still allows some wrong draws.
_SHARE_OF_THE_REACH = 0.6


@dataclass
class Request:
    """The options of `evaluate`."""

    network: str
    data: str
    weights: str | None = None
    mean: list[float] | None = None
    std: list[float] | None = None
    class_map: str | None = None
    norm: str = "l2"
    radii: list[float] | None = None
    scales: list[float] | None = None
    denoiser: str | None = None
    images: int = 1000
    samples: int = 10_000
    failure_probability: float = FAILURE_PROBABILITY
    attack: str = "standard"
    attack_images: int = 100
    run_dir: str | None = None
    seed: int = 0
    accelerator: str = "auto"
    devices: int | None = None

    def __post_init__(self) -> None:
        self.norm = get_norm(self.norm).name
        self.attack = "none" if self.attack.lower() == "none" else suite_name(self.attack)
        check_count("attack_images", self.attack_images)

    def configs(self, overrides: Settings = ()) -> list[Config]:
        """Each step reads what the ones before it settled."""
        found: list[tuple[str, Any]] = []

        def resolved(scale: float = 1.0) -> Config:
            return resolve_settings([("config", self._config(scale)), *found, *overrides])

        for key, _ in overrides:
            if key == "model.noise.scale":
                raise UserError("Give the noise's scale as --scale.")
        data = instantiate(resolved()).data
        found += _sizes(self.network, data)
        if isinstance(data, FileData) and is_hub_name(self.network) and hub_model(self.network).channels == 1:
            found += [("data.channels", 1)]
        setup = instantiate(resolved())
        found += [("test_only", output_settings(setup, self.class_map))]
        return [resolved(scale) for scale in dict.fromkeys(self.scales or [_scale_for_radii(setup)])]

    def _config(self, scale: float) -> Config:
        radii = self.radii or _USUAL_RADII[self.norm]
        model = {name: getattr(self, name) for name in ("network", "weights", "mean", "std")} | {
            "class_path": "Denoised" if self.denoiser else "CRDP",
            "noise": {"kind": "gaussian", "scale": scale, "clamp": False},
            "adversarial_ratio": 0.0,
            "attack": {"norm": self.norm, "radius": max(radii)},
        }
        certification = {
            name: getattr(self, name) for name in ("norm", "images", "samples", "failure_probability")
        }
        return {
            "seed_everything": self.seed,
            "data": _data_section(self.data),
            "test_only": {},
            "model": model | ({"denoiser": self.denoiser} if self.denoiser else {}),
            "certification": certification | {"radii": radii},
            "trainer": {"max_epochs": 0, "accelerator": self.accelerator},
        }


def _data_section(name: str) -> Config:
    path = Path(system_path(name)).expanduser()
    if path.is_dir():
        return {"class_path": "ImageFolder", "root": name}
    if path.suffix.lower() in _BY_SUFFIX:
        return {"class_path": _BY_SUFFIX[path.suffix.lower()], "root": name}
    known = [kind.__name__ for kind in DATA_MODULES]
    if not path.exists() and (is_import_path(name) or name.lower() in map(str.lower, known)):
        return {"class_path": name}
    raise UserError(
        f"--data must be a folder of class folders, a CSV or .npz file, a data set such as CIFAR10, or an "
        f"import path, and {name} is none.{suggestion(name, known)}"
    )


def _sizes(network: str, data: ImageData) -> Settings:
    """Files of one size keep it, so that radii are in their own pixels. Others get a hub model's own crop."""
    if not isinstance(data, FileData) or data.image_size:
        return []
    size = data.common_size()
    if size and max(size) <= (_MOST_SIDE_IN_A_HUB_NETWORK if is_hub_name(network) else MOST_IMAGE_SIDE):
        return [("data.image_size", list(size))]
    if not is_hub_name(network):
        log.warning(
            "The files are read at %d x %d. If the network was trained on another size or crop, "
            "set --data.image_size and --data.resize.",
            *data.input_shape[1:],
        )
        return []
    return [("data.framing", asdict(hub_model(network).framing)), ("model.network_args", {"framed": True})]


def _scale_for_radii(setup: Setup) -> float:
    """As little noise as will do, since a model that never saw any loses accuracy to all of it."""
    settings = setup.certification.full
    assert setup.defense.noise is not None
    unit = Guarantee.on_input(Noise(setup.defense.noise.kind, scale=1.0))
    reach = Reach(RadiusRule(unit, settings, prod(setup.data.input_shape)), width=2)
    reach.require(0)
    if not (radius := max(settings.radii or [0])):
        raise UserError("Give a radius above zero, or a --scale.")
    assert reach.radius is not None
    return float(f"{radius / (_SHARE_OF_THE_REACH * reach.radius):.2g}")
