"""Architectures that differ from the usual ones in their kinds of layer, with seeded weights."""

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from .catalogue import Variant
from .language import bert_encoder
from .network import Network, Outputs, roughen, settle_batch_norms
from .samples import IMAGENET, PHOTOS, photos
from .vision import timm_classifier, two_data_sets, unmask_attention

UNET_SIZE = (256, 256)


def seeded_classifier(name: str, variant: Variant) -> Network:
    """Build one of timm's classifiers without its weights."""
    return timm_classifier(name, Variant(seeded=True, batch=variant.batch))


def efficientnet(variant: Variant) -> Network:
    """Build EfficientNet-B0: 5x5 depthwise convolutions, SiLU, and squeeze and excitation."""
    return seeded_classifier("efficientnet_b0", variant)


def regnet(variant: Variant) -> Network:
    """Build RegNetY-1.6GF: grouped convolutions."""
    return seeded_classifier("regnety_016", variant)


def convnext(variant: Variant) -> Network:
    """Build ConvNeXt-T: 7x7 depthwise convolutions, and a perceptron at each pixel."""
    return seeded_classifier("convnext_tiny", variant)


def swin(variant: Variant) -> Network:
    """Build Swin-T: attention within shifted windows."""
    return seeded_classifier("swin_tiny_patch4_window7_224", variant)


class UNet(nn.Module):
    """Halves an image at each level, and joins each level's features to those on the way back."""

    def __init__(self, widths: tuple[int, ...], classes: int) -> None:
        super().__init__()

        def level(inputs: int, outputs: int) -> nn.Module:
            layers: list[nn.Module] = []
            for channels in (inputs, outputs):
                convolution = nn.Conv2d(channels, outputs, 3, padding=1, bias=False)
                layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]
            return nn.Sequential(*layers)

        self.down = nn.ModuleList(map(level, (3, *widths), widths))
        narrower = widths[-2::-1]
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(2 * each, each, 2, 2) for each in narrower)
        self.up = nn.ModuleList(level(2 * each, each) for each in narrower)
        self.head = nn.Conv2d(widths[0], classes, 1)

    def forward(self, image: Tensor) -> Tensor:
        """Return each pixel's score for each class."""
        skipped = [self.down[0](image)]
        for level in self.down[1:]:
            skipped.append(level(nn.functional.max_pool2d(skipped[-1], 2)))
        features = skipped.pop()
        for enlarge, level in zip(self.enlarge, self.up, strict=True):
            features = level(torch.cat([skipped.pop(), enlarge(features)], 1))
        scores: Tensor = self.head(features)
        return scores


def unet(variant: Variant) -> Network:
    """Build a U-Net: large images of few channels, pools, and transposed convolutions."""
    torch.manual_seed(0)
    module = UNet((16, 32, 64, 128, 256), classes=8)
    roughen(module)
    settle_batch_norms(module, photos(PHOTOS, len(PHOTOS), UNET_SIZE, IMAGENET))
    return Network(module, two_data_sets("input", variant.batch, UNET_SIZE, IMAGENET), ["scores"])


def bert(variant: Variant) -> Network:
    """Build BERT-base."""
    return bert_encoder(transformers.BertConfig(), variant)


def whisper_base(variant: Variant) -> Network:
    """Build Whisper-base's encoder: attention over 1,500 frames."""
    torch.manual_seed(0)
    config = transformers.WhisperConfig(d_model=512, encoder_layers=6, encoder_attention_heads=8)
    config.encoder_ffn_dim = 2048
    model = transformers.models.whisper.modeling_whisper.WhisperEncoder(config)
    roughen(model)
    unmask_attention(model)
    shape = (2, variant.batch, config.num_mel_bins, 2 * config.max_source_positions)
    spectrograms = np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)
    outputs = ["last_hidden_state"]
    return Network(Outputs(model, outputs), [{"features": it} for it in spectrograms], outputs)
