import subprocess
import sys

import pytest
import yaml

from lit_crdp.cli import main
from lit_crdp.experiment.arguments import preset_names
from lit_crdp.experiment.config import resolve

CLEAN = """\
data: {class_path: MNIST}
model:
  class_path: CRDP
  init_args:
    attack: {norm: linf, radius: 0.03137254901960784}
    noise: {kind: laplace, scale: 0.001}
certification:
  samples: 100000
"""


def written(tmp_path, text, encoding="utf-8"):
    (tmp_path / "config.yaml").write_bytes(text.encode(encoding))
    return ["--config", str(tmp_path / "config.yaml")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_as_people_type_it_equals_the_clean_one(tmp_path, encoding):
    typed = CLEAN.replace("\n", "\r\n")
    spellings = {
        "0.03137254901960784": "8/255",
        "100000": "1e5",
        "0.001": "1E-3",
        "laplace": "Laplace",
        "linf": "Linf",
    }
    for clean, other in (spellings | {"MNIST": "lit_crdp.data.MNIST"}).items():
        typed = typed.replace(clean, other)
    assert resolve(written(tmp_path, typed, encoding)) == resolve(written(tmp_path, CLEAN))


def test_overrides_change_one_setting_each(tmp_path):
    overrides = (
        "--model.attack.radius 4/255 --data.root=2024/01 --certification.radii 1/4 0.5 --data.classes 3 8"
    )
    config = resolve([*written(tmp_path, CLEAN), *overrides.split(), "--trainer.limit_train_batches", "1.0"])
    assert [config["model"]["init_args"]["attack"][key] for key in ("norm", "radius")] == ["linf", 4 / 255]
    assert config["data"]["init_args"]["root"].endswith("/2024/01")
    assert (config["certification"]["radii"], config["data"]["init_args"]["classes"]) == ([0.25, 0.5], [3, 8])
    assert isinstance(config["trainer"]["limit_train_batches"], float)


@pytest.mark.parametrize("preset", preset_names())
def test_every_preset_prints_a_config_that_reads_back_the_same(preset, tmp_path, capsys):
    assert main(["fit", "--config", preset, "--print_config"]) == 0
    printed = capsys.readouterr().out
    assert resolve(written(tmp_path, printed)) == yaml.safe_load(printed)


def refusal(arguments, tmp_path, capsys):
    assert main(["fit", *arguments, "--run_dir", tmp_path / "run"]) == 2
    assert not (tmp_path / "run").exists()
    message = capsys.readouterr().err
    assert len(message.splitlines()) <= 2
    return message


@pytest.mark.parametrize(
    ("clean", "faulty", "cause"),
    [
        ("samples: 100000", "samples:", "certification.samples is blank"),
        ("samples: 100000", "samples: .nan", "certification.samples must be a finite number"),
        ("samples: 100000", "samples: -5", "samples must be at least 1"),
        ("samples: 100000", "samples: 1e12", "at most 1,000,000,000"),
        ("samples: 100000", "samples: 10,000", "certification.samples must be a whole number, not 10,000"),
        ("samples: 100000", "sampels: 5", "no setting certification.sampels. Did you mean samples?"),
        ("certification:", "model:", "model is set twice"),
        ("certification:", "certificaton:", "Did you mean certification?"),
        ("scale: 0.001", "scal: 1", "no setting model.noise.scal. Did you mean scale?"),
        ("scale: 0.001", "scale: -1", "noise.scale must be above 0"),
        ("laplace", "cauchy", "noise.kind must be one of"),
        ("CRDP", "CRPD", "Did you mean CRDP?"),
        ("  samples", "\tsamples", "line 8 is not valid YAML"),
        ("data: {class_path: MNIST}", "", "data"),
        ("data:", "#" * 10**6 + "\ndata:", "the limit for a settings file"),
        ("100000", "&loop [*loop]", "nested too deeply"),
    ],
    ids=lambda value: value[:30],
)
def test_a_faulty_config_is_refused_by_name(clean, faulty, cause, tmp_path, capsys):
    assert cause in refusal(written(tmp_path, CLEAN.replace(clean, faulty)), tmp_path, capsys)


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ("--trainer.max_epoch 1", "Did you mean max_epochs?"),
        ("--trainer.max_epochs -2", "trainer.max_epochs must be at least 0"),
        ("--trainer.max_epochs=", "trainer.max_epochs is blank"),
        ("--trainer.max_epochs", "needs a value"),
        ("--trainer.max_epochs 1 --trainer.max_epochs 2", "given twice"),
        ("--trainer.accelerator abacus", "trainer:"),
        ("--trainer.precision 64-true", "trainer.precision must be one of"),
        ("--model.adversarial_ratio 30", "adversarial_ratio must be at least 0 and at most 1"),
        ("--model.attack.steps 1.5", "model.attack.steps must be a whole number"),
        ("--model.noise.privacy_epsilon 1", "not both"),
        ("--model.noise.kind uniform --certification.bound pixeldp", "Laplace or Gaussian"),
        ("--certification.vote_threshold 0.6 --certification.positive_class 1", "two classes"),
        ("--selection.monitor val_acc", "Did you mean val_accuracy?"),
        ("--config mnist-quik", "Did you mean mnist-quick?"),
    ],
)
def test_a_faulty_override_is_refused_by_name(overrides, cause, tmp_path, capsys):
    assert cause in refusal(["--config", "mnist-quick", *overrides.split()], tmp_path, capsys)


def test_help_imports_nothing_heavy():
    script = (
        "import sys, lit_crdp.cli as cli; cli.main(['fit', '--help']); print(*sys.modules, file=sys.stderr)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "--run_dir" in result.stdout
    assert {"torch", "numpy", "pandas", "optuna"}.isdisjoint(result.stderr.split())
