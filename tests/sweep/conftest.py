import pytest
import yaml


@pytest.fixture(params=["sqlite", "postgres"])
def storage(request):
    """Each storage in turn: None, then the server."""
    return request.getfixturevalue("postgres") if request.param == "postgres" else None


@pytest.fixture(scope="session")
def sweep_file(tmp_path_factory):
    """Write a sweep of a linear model on a few digits, with these sections in place of the usual ones."""

    def write(settings=None, **sections):
        folder = tmp_path_factory.mktemp("files")
        model = {"network": "tests.sweep.linear.Linear", "noise": {"scale": 0.25}, "attack": {"steps": 1}}
        base = {
            "data": {"class_path": "MNIST", "init_args": {"train_images": 300, "validation_share": 0.02}},
            "model": {"class_path": "CRDP", "init_args": {**model, "optimizer": {"learning_rate": 0.02}}},
            "certification": {
                "samples": 100,
                "failure_probability": 0.01,
                "images": 60,
                "validation_images": 0,
            },
            "trainer": {"max_epochs": 2, "accelerator": "cpu"},
            "wandb": {"mode": "disabled"},
        }
        sweep = {
            "base": "base.yaml",
            "settings": settings or {},
            "parameters": {"model.noise.scale": [0.25, 0.5]},
            "objectives": [{"metric": "certified_accuracy", "norm": "l2", "radius": 0.1}],
            "sampler": "grid",
        }
        (folder / "base.yaml").write_text(yaml.safe_dump(base))
        (folder / "tiny.yaml").write_text(yaml.safe_dump(sweep | sections, sort_keys=False))
        return folder / "tiny.yaml"

    return write
