import pytest
import torch

from fsl.encoders.resnet import ResNetStages


@pytest.mark.slow
def test_stages_match_timm():
    import timm

    network = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    image = torch.rand(1, 1, 128, 208, generator=torch.Generator().manual_seed(0))
    with torch.inference_mode():
        stem = network.maxpool(network.bn1(network.conv1(image.expand(-1, 3, -1, -1))).relu())
        second_stage = network.layer2(network.layer1(stem))
        expected = (second_stage, network.layer3[0](second_stage))
        torch.testing.assert_close(ResNetStages(network.state_dict(), "cpu")(image), expected, atol=1e-2, rtol=1e-3)
