"""The attack command, on a linear classifier of threes and fives, whose robustness is known."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import binom

from lit_crdp.attacks.randomized import DOUBT
from lit_crdp.classifiers import Noisy
from lit_crdp.cli import main
from lit_crdp.data import MNIST
from lit_crdp.experiment.attack import AttackPlan, SplitAttack
from lit_crdp.experiment.join import FALSE_ALARM, allowed_refutations
from lit_crdp.report import describe
from lit_crdp.report.content import Pictures, Plot, Table
from lit_crdp.runs import RunFolder, read_table
from tests.attacks.linear import digit_network, distances, true_distances, truly_robust

NETWORK = "tests.attacks.linear.digit_network"
IMAGES = 40


@pytest.fixture(scope="module")
def digits():
    return MNIST(classes=[3, 5])


@pytest.fixture(scope="module")
def network(digits):
    """The nearer class mean wins."""
    network, (images, labels) = digit_network(), digits.split("train").batch(slice(None))
    means = torch.stack([images[labels == label].flatten(1).mean(0) for label in (0, 1)])
    network[1].load_state_dict({"weight": means, "bias": -means.square().sum(1) / 2})
    return network


@pytest.fixture(scope="module")
def made_runs(network, tmp_path_factory):
    home = tmp_path_factory.mktemp("runs")
    torch.save(network.state_dict(), home / "weights.pt")
    shared = ["--data", "MNIST", "--data.classes", "[3, 5]", "--trainer.max_epochs", "0"]
    shared += ["--model.network", NETWORK, "--model.weights", home / "weights.pt"]
    shared += ["--model.attack.radius", "0.1", "--certification.images", IMAGES]
    noise = ["--model.noise.scale", "0.5", "--certification.radii", "[1.0]", "--certification.samples", "500"]
    assert main(["fit", "--model", "Adversarial", *shared, "--run_dir", home / "plain"]) == 0
    assert main(["fit", "--model", "CRDP", *shared, *noise, "--run_dir", home / "noisy"]) == 0
    return home


@pytest.fixture
def plain(made_runs, tmp_path):
    return RunFolder(shutil.copytree(made_runs / "plain", tmp_path / "plain"))


@pytest.fixture
def noisy(made_runs, tmp_path):
    return RunFolder(shutil.copytree(made_runs / "noisy", tmp_path / "noisy"))


@pytest.fixture(autouse=True)
def reports(monkeypatch):
    """The folders that were reported on. Drawing each report would take most of these tests' time."""
    reported = []
    monkeypatch.setattr("lit_crdp.report.write_report", reported.extend)
    return reported


def command(name, folder, *arguments):
    return main([name, folder.path, "--network", NETWORK, "--accelerator", "cpu", *arguments])


def truth(network, digits, norm, radius):
    images, labels = digits.split("test").sample(IMAGES).batch(slice(None))
    return truly_robust(network[1], images, labels, norm, radius, boxed=True).numpy()


def test_a_plain_run_is_attacked_as_in_training(plain, network, digits, capsys):
    assert command("attack", plain) == 0
    (evaluation,) = plain.evaluations("attack")
    summary, robust = evaluation.summary, truth(network, digits, "linf", 0.1)
    assert [summary[key] for key in ("norm", "radius", "attack", "target")] == [
        "linf",
        0.1,
        "standard",
        "network",
    ]
    assert 0 < robust.mean() < summary["clean_accuracy"]
    assert np.array_equal(evaluation.rows.robust, robust)
    low, high = summary["intervals"]["robust_accuracy"]
    assert low < summary["robust_accuracy"] == robust.mean() < high
    assert f"{robust.mean():.1%}" in capsys.readouterr().out

    examples = np.load(evaluation.path / "examples.npz")
    clean, adversarial = (torch.from_numpy(examples[name]) for name in ("clean", "adversarial"))
    assert distances(adversarial, clean, "linf").max() <= 0.1 + 1e-6
    assert network(adversarial).argmax(1)[0] != examples["label"][0]
    assert evaluation.rows.set_index("index").robust[examples["index"][0]] == 0


def test_each_radius_has_its_evaluation(plain, network, digits, reports):
    assert command("attack", plain, "--attack", "pgd", "--steps", "5", "--radius", "8/255", "0.2") == 0
    found = {one.summary["radius"]: one.summary["robust_accuracy"] for one in plain.evaluations("attack")}
    assert found == {radius: truth(network, digits, "linf", radius).mean() for radius in (8 / 255, 0.2)}
    assert reports == [plain.path]


def test_the_partial_attack_says_what_it_is(plain, capsys):
    assert command("attack", plain, "--attack", "partial", "--radius", "0.3") == 0
    (evaluation,) = plain.evaluations("attack")
    assert evaluation.summary["share"] == 0.3
    assert 8 <= (evaluation.rows.distance > 0).sum() <= 12
    assert "Only 30% of the images were attacked" in capsys.readouterr().out


def test_an_interrupted_attack_resumes_to_the_same_rows(plain, made_runs, tmp_path, monkeypatch):
    arguments = ("--attack", "pgd", "--steps", "1", "--split", "train", "--images", "600")
    whole = RunFolder(shutil.copytree(made_runs / "plain", tmp_path / "whole"))
    assert command("attack", whole, *arguments) == 0
    score, scored = SplitAttack.score, []

    def interrupted_once(self, group):
        scored.append(group.number)
        if scored == [0, 1]:
            raise SystemExit(143)
        return score(self, group)

    monkeypatch.setattr(SplitAttack, "score", interrupted_once)
    assert [command("attack", plain, *arguments) for _ in range(3)] == [143, 0, 0]
    assert scored == [0, 1, 1]
    assert plain.evaluations("attack")[0].rows.equals(whole.evaluations("attack")[0].rows)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--norm", "l2"], "no radius in l2"),
        (["--radius", "0.1", "-1"], "radius must be at least 0"),
        (["--attack", "strongest"], "must be one of standard"),
        (["--steps", "5"], "has no setting steps"),
        (["--attack", "pgd", "--restarts", "0"], "restarts must be"),
        (["--target", "vote"], "not randomized"),
        (["--share", "30"], "share must be"),
        (["--curve", "--attack", "pgd"], "takes no --attack"),
        (["--curve", "--radius", "-1"], "radius must be at least 0"),
    ],
)
def test_mistakes_are_refused_before_any_work(plain, arguments, cause, capsys):
    assert command("attack", plain, *arguments) == 2
    assert cause in capsys.readouterr().err
    assert not list(plain.path.glob("evaluations/attack-*")) + plain.evaluations("curve")


def test_a_certifiable_run_is_attacked_through_its_vote_and_joined(noisy, network, digits, capsys):
    assert command("attack", noisy) == 0
    (evaluation,) = noisy.evaluations("attack")
    assert [evaluation.summary[key] for key in ("norm", "radius", "target")] == ["l2", 1.0, "vote"]
    # The vote of a linear classifier under symmetric noise is that classifier.
    assert (evaluation.rows.robust != truth(network, digits, "l2", 1.0)).sum() <= 1
    joined = read_table(next(evaluation.path.glob("joined-*.csv")))
    assert joined.certified.mean() == noisy.summary["certified_accuracy"]["1.0"] > 0.3
    assert "0 fooled inside a certified radius" in capsys.readouterr().out


def test_unsound_certificates_are_an_error_whichever_comes_first(noisy, monkeypatch, capsys):
    attack = ("attack", noisy, "--attack", "apgd-ce", "--steps", "5", "--norm", "linf", "--radius", "0.2")
    assert command(*attack) == 0
    guarantee = Noisy.guarantee
    monkeypatch.setattr(Noisy, "guarantee", lambda *given: replace(guarantee(*given), scale=50.0))
    assert command("certify", noisy, "--stop_early", "false", "--samples", "200") == 1
    assert command(*attack) == 1
    assert capsys.readouterr().err.count("The certificates are unsound") == 2


def test_other_classifiers_are_not_joined(noisy):
    quick = ("--attack", "fgsm", "--samples", "50")
    assert command("attack", noisy, *quick, "--target", "draw") == 0
    assert command("attack", noisy, *quick, "--vote_threshold", "0.9") == 0
    assert sorted(one.summary["target"] for one in noisy.evaluations("attack")) == ["draw", "vote"]
    assert not list(noisy.path.glob("evaluations/*/joined-*"))


@pytest.mark.parametrize(("fooled", "images"), [(0, 10), (30, 40), (400, 1000)])
def test_sound_certificates_next_to_never_fail_a_join(fooled, images):
    chances = np.convolve(
        binom.pmf(range(fooled + 1), fooled, 0.05), binom.pmf(range(images + 1), images, DOUBT)
    )
    allowed = allowed_refutations(fooled, images, 0.05)
    assert chances[allowed + 1 :].sum() <= FALSE_ALARM
    assert allowed <= 0.12 * fooled + 8


def test_attacked_images_are_certified_apart_from_clean_ones(noisy, network, digits):
    fixed = ("--stop_early", "false", "--radii", "0")
    assert command("certify", noisy, *fixed) == 0
    for radius in ("0.5", "1.5"):
        attacked = ("--inputs", "attacked", "--attack", "fgsm", "--attack_radius", radius)
        assert command("certify", noisy, *fixed, *attacked) == 0
    found = {
        one.settings.get("attack", {}).get("radius"): one.summary
        for one in noisy.evaluations("certify")
        if not one.summary["stopped_early"]
    }
    assert [found[radius]["inputs"] for radius in (None, 0.5, 1.5)] == ["clean", "attacked", "attacked"]
    assert found[None]["average_radius"] > found[0.5]["average_radius"] > found[1.5]["average_radius"]
    assert command("certify", noisy, "--attack_radius", "1") == 2


def test_doubts_are_stored_and_survive_an_interruption(plain, monkeypatch):
    on, attacked = AttackPlan.on, []

    def doubting(plan, classifier, group, seed):
        attacked.append(group.number)
        if attacked == [0, 1]:
            raise SystemExit(143)
        return replace(on(plan, classifier, group, seed), doubts=["Shared.", f"Of group {group.number}."])

    assert command("attack", plain, "--images", "8") == 0
    monkeypatch.setattr(AttackPlan, "on", doubting)
    arguments = ("--attack", "fgsm", "--split", "train", "--images", "600")
    assert [command("attack", plain, *arguments) for _ in range(2)] == [143, 0]
    assert attacked == [0, 1, 1]
    doubts = {one.summary["attack"]: one.summary["doubts"] for one in plain.evaluations("attack")}
    assert doubts == {"standard": [], "fgsm": ["Shared.", "Of group 0.", "Of group 1."]}


def test_a_first_revisions_result_for_an_outside_network_is_not_reused(plain, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("lit_crdp.experiment.attack.revision", lambda *_: {})
        assert command("attack", plain, "--attack", "fgsm") == 0
    assert command("attack", plain, "--attack", "fgsm") == 0
    assert sorted("revision" in one.settings for one in plain.evaluations("attack")) == [False, True]


def exact_distances(network, digits, norm):
    images, labels = digits.split("test").sample(IMAGES).batch(slice(None))
    return true_distances(network[1], images, labels, norm, boxed=True).numpy()


def test_a_curve_gives_every_radius_and_the_least_robust_images(plain, network, digits, capsys):
    assert command("attack", plain, "--curve") == 0
    (curve,) = plain.evaluations("curve")
    exact, rows = exact_distances(network, digits, "linf"), curve.rows
    assert rows.distance.to_numpy() == pytest.approx(exact, rel=0.01)
    assert curve.summary["robust_accuracy"] == {"0.1": (exact > 0.1).mean()}
    assert curve.summary["clean_accuracy"] == plain.summary["accuracy"]
    assert f"{curve.summary['median_distance']:.4g}" in capsys.readouterr().out

    assert command("attack", plain, "--curve", "--radius", "0.05", "0.2", "--fail_under", "0.9") == 3
    assert plain.evaluations("curve") == [curve]
    assert curve.summary["robust_accuracy"] == {
        str(radius): (exact > radius).mean() for radius in (0.05, 0.2)
    }

    report = describe([plain.path])
    (table,) = (one for one in report.blocks(Table) if "nearest" in one.title)
    (pictures,) = (one for one in report.blocks(Pictures) if "least robust" in one.title)
    weakest = rows["index"][np.where(exact > 0, exact, np.inf).argmin()]
    assert table.rows[0]["Image"] == weakest and pictures.captions[0].startswith(f"Image {weakest}\n")
    assert {table.rows[0]["Label"], table.rows[0]["Turns into"]} == {"3", "5"}
    clean, fooling = (network(torch.from_numpy(pictures.rows[row])) for row in ("Clean", "Fooling point"))
    assert (clean.argmax(1) != fooling.argmax(1)).all()


def test_a_curve_and_the_certificates_enclose_the_truth(noisy, network, digits, capsys):
    assert command("attack", noisy, "--curve") == 0
    assert "0 fooled inside a certified radius" in capsys.readouterr().out
    (curve,) = noisy.evaluations("curve")
    joined, exact = read_table(next(curve.path.glob("joined-*.csv"))), exact_distances(network, digits, "l2")
    assert (joined.sure_distance >= exact).all()
    assert joined.distance.to_numpy() == pytest.approx(exact * joined.clean.to_numpy(), rel=0.05, abs=0.15)
    assert curve.summary["clean_accuracy"] == noisy.summary["accuracy"]
    (plot,) = (one for one in describe([noisy.path]).blocks(Plot) if one.title.startswith("Bounds"))
    upper, lower, between = plot.series
    truth = (exact > upper.x[:, None]).mean(1)
    assert (lower.y <= truth + 1 / IMAGES).all() and abs(upper.y - truth).mean() < 0.03
    assert np.array_equal(between.interval, (lower.y, upper.y))


def test_a_curve_refutes_unsound_certificates(noisy, monkeypatch, capsys):
    guarantee = Noisy.guarantee
    monkeypatch.setattr(Noisy, "guarantee", lambda *given: replace(guarantee(*given), scale=50.0))
    assert command("certify", noisy, "--stop_early", "false", "--samples", "200") == 0
    assert command("attack", noisy, "--curve", "--images", "16", "--samples", "200") == 1
    assert "The certificates are unsound" in capsys.readouterr().err


def test_results_improve_each_other(plain, network, digits, monkeypatch):
    exact = exact_distances(network, digits, "linf")

    def found():
        attacks = plain.evaluations("attack")
        return {
            (one.summary["attack"], one.summary["radius"]): one.summary["robust_accuracy"] for one in attacks
        }

    with monkeypatch.context() as patch:  # a suite that finds nothing, and a curve that finds only far points
        patch.setattr("lit_crdp.attacks.stage.Stage.run", lambda *_: False)
        patch.setattr("lit_crdp.attacks.distances._guide", lambda _: None)
        assert command("attack", plain, "--radius", "0.2") == 0
        assert command("attack", plain, "--attack", "fgsm", "--radius", "0.3") == 0
        assert set(found().values()) == {(exact > 0).mean()}
        assert command("attack", plain, "--curve", "--radius", "0.1") == 0
    (curve,) = plain.evaluations("curve")
    assert curve.summary["robust_accuracy"]["0.1"] > (exact > 0.1).mean()

    assert command("attack", plain, "--radius", "0.1") == 0
    assert found()["standard", 0.2] <= found()["standard", 0.1] == (exact > 0.1).mean()
    assert curve.summary["robust_accuracy"]["0.1"] == (exact > 0.1).mean()
    assert (curve.rows.distance >= 0.999 * exact).all()
    (pictures,) = (one for one in describe([plain.path]).blocks(Pictures) if "least robust" in one.title)
    clean, fooling = (torch.from_numpy(pictures.rows[row]) for row in ("Clean", "Fooling point"))
    least = curve.rows.distance[curve.rows.clean > 0].nsmallest(8)
    assert distances(fooling, clean, "linf").tolist() == pytest.approx(least.tolist(), rel=1e-4)
    assert (network(clean).argmax(1) != network(fooling).argmax(1)).all()
    assert found()["fgsm", 0.3] == (exact > 0).mean()  # a single attack stays what it is named
    plain.check_whole()


def test_a_vote_has_one_clean_accuracy_whatever_the_draws(noisy):
    for seed in "123":
        assert command("attack", noisy, "--attack", "fgsm", "--samples", "1", "--seed", seed) == 0
    assert {one.summary["clean_accuracy"] for one in noisy.evaluations("attack")} == {
        noisy.summary["accuracy"]
    }
    # Each keeps its own rows, so a vote that is withdrawn leaves no trace.
    for one in noisy.evaluations("attack"):
        assert one.rows.robust.equals(one.own_rows.robust * one.rows.clean)


class SecretlyNoisy(torch.nn.Sequential):
    def __init__(self):
        super().__init__(*digit_network())

    def forward(self, images):
        return super().forward(images + torch.randn_like(images))


def test_a_secretly_random_network_is_recorded_as_judged_by_its_draws(made_runs, tmp_path):
    model = ["--model", "Standard", "--model.network", f"{__name__}.SecretlyNoisy"]
    data = ["--data", "MNIST", "--data.classes", "[3, 5]", "--certification.images", "8"]
    untrained = ["--model.weights", made_runs / "weights.pt", "--trainer.max_epochs", "0"]
    assert main(["fit", *model, *data, *untrained, "--run_dir", tmp_path]) == 0
    threat = ["attack", tmp_path, "--trust", "--norm", "l2", "--radius", "2", "--samples", "50"]
    assert main([*threat, "--attack", "fgsm"]) == 0
    assert RunFolder(tmp_path).evaluations("attack")[0].summary["target"] == "draw"
