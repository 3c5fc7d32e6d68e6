import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torchvision.models import resnet18
from torchvision.transforms.functional import normalize

from lit_crdp import Noise, Noisy
from lit_crdp.errors import UserError
from lit_crdp.networks import ResNet18, SmallResNet, build_network


@pytest.fixture
def hub(monkeypatch):
    """Stands in for the hub: a dictionary from model names to files."""
    files = {}
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda name, _: files[name])
    return files


def test_hub_weights_give_torchvisions_features_on_enlarged_images(hub, tmp_path):
    reference, images = resnet18().eval(), torch.rand(1, 3, 32, 32)
    hub["timm/resnet18.a1_in1k"] = str(tmp_path / "model.safetensors")
    save_file(reference.state_dict(), tmp_path / "model.safetensors")
    network = ResNet18(7)
    reference.fc = network.fc
    enlarged = nn.functional.interpolate(images, 224, mode="bilinear")
    expected = reference(normalize(enlarged, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
    torch.testing.assert_close(network(images), expected, rtol=1e-4, atol=1e-4)
    from_file = ResNet18(7, weights=hub.pop("timm/resnet18.a1_in1k"))
    assert torch.equal(from_file.layer4[1].conv2.weight, reference.layer4[1].conv2.weight)


def test_a_failed_download_says_what_to_do(hub):
    with pytest.raises(UserError, match=r"model.safetensors from https://huggingface.co/timm/.*`weights`"):
        ResNet18()


def test_no_weights_are_read_when_a_checkpoint_follows(hub):
    arguments = {"weights": "absent.pt", "size": 8}
    assert isinstance(build_network("ResNet18", 2, (3, 8, 8), arguments, pretrained=False), ResNet18)
    with pytest.raises(UserError, match=r"absent\.pt does not exist"):
        build_network("ResNet18", 2, (3, 8, 8), arguments)


@pytest.mark.parametrize("placement", ["input", "first_layer"])
def test_training_changes_only_the_last_layer(placement):
    network = ResNet18(3, weights=None, size=16)
    model = Noisy(network, Noise("gaussian", scale=0.1, placement=placement)).eval().train()
    before = {key: value.clone() for key, value in network.state_dict().items()}
    model(torch.rand(4, 3, 8, 8)).square().sum().backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    changed = [key for key, value in network.state_dict().items() if not torch.equal(value, before[key])]
    assert changed == ["fc.weight", "fc.bias"]


def test_an_unfrozen_network_trains_everything():
    network = ResNet18(3, weights=None, frozen=False, size=16)
    assert all(weight.requires_grad for weight in network.parameters())
    assert all(module.training for module in network.modules())


def test_the_small_resnet_has_the_size_of_the_usual_cifar_resnet18():
    with torch.device("meta"):
        assert sum(weight.numel() for weight in SmallResNet().parameters()) == 11_173_962


def test_the_small_resnet_is_one_graph_and_runs_channels_last_in_bfloat16():
    network, images = SmallResNet(width=4).eval(), torch.rand(2, 3, 16, 16)
    expected = network(images)
    compiled = torch.compile(network.to(memory_format=torch.channels_last), backend="eager", fullgraph=True)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(compiled(images).float(), expected, rtol=0, atol=0.02)
