"""Image classifiers and DETR."""

import timm
import torch
import transformers
from torch import nn
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from .catalogue import Variant
from .layout import Tensors
from .network import Network, Outputs, roughen, settle_batch_norms
from .samples import IMAGENET, PHOTOS, SYMMETRIC, Scaling, photos

CLASSIFIER_SIZE = (224, 224)


def two_data_sets(name: str, batch: int, size: tuple[int, int], scaling: Scaling) -> list[Tensors]:
    """Give two batches of photographs, so that a result left over from one run fails the next."""
    return [{name: photos(PHOTOS[first:], batch, size, scaling)} for first in range(2)]


def timm_classifier(name: str, variant: Variant) -> Network:
    """Build one of timm's ImageNet classifiers."""
    torch.manual_seed(0)
    module = timm.create_model(name, pretrained=not variant.seeded)
    if variant.seeded:
        roughen(module)
        settle_batch_norms(module, photos(PHOTOS, len(PHOTOS), CLASSIFIER_SIZE, IMAGENET))
    data_sets = two_data_sets("input", variant.batch, CLASSIFIER_SIZE, IMAGENET)
    return Network(module, data_sets, ["logits"])


def resnet18(variant: Variant) -> Network:
    """Build ResNet-18: dense 3x3 convolutions."""
    return timm_classifier("resnet18.a1_in1k", variant)


def resnet50(variant: Variant) -> Network:
    """Build ResNet-50: 1x1 and 3x3 convolutions."""
    return timm_classifier("resnet50.a1_in1k", variant)


def mobilenetv2(variant: Variant) -> Network:
    """Build MobileNetV2, always with seeded weights: depthwise convolutions."""
    return timm_classifier("mobilenetv2_100", Variant(seeded=True, batch=variant.batch))


def unmask_attention(model: transformers.PreTrainedModel) -> None:
    """Have a model that needs no mask use PyTorch's fused attention without one."""
    # Some releases of transformers hand "sdpa" a mask of all ones when traced or captured, which
    # would slow PyTorch and change the graph. Under another name it gets none.
    transformers.AttentionInterface.register("unmasked", sdpa_attention_forward)
    model.set_attn_implementation("unmasked")


def vit(variant: Variant) -> Network:
    """Build ViT-B/16, at the opset that has LayerNormalization and Gelu as operators."""
    kind = transformers.ViTForImageClassification
    if variant.seeded:
        torch.manual_seed(0)
        model = kind(transformers.ViTConfig(num_labels=1000))
        roughen(model)
    else:
        model = kind.from_pretrained("google/vit-base-patch16-224")
    unmask_attention(model)
    data_sets = two_data_sets("pixel_values", variant.batch, CLASSIFIER_SIZE, SYMMETRIC)
    return Network(Outputs(model, ["logits"]), data_sets, ["logits"], opset=20)


@torch.no_grad()
def sharpen_attention(model: nn.Module) -> None:
    """Draw DETR's weights anew. Under its own, every query gives one answer whatever the image."""
    gains = {"q_proj": 1.5, "k_proj": 1.5, "o_proj": 0.5, "out_proj": 0.5, "fc2": 0.5}
    for name, layer in model.named_modules():
        if isinstance(layer, nn.Linear):
            layer.weight.normal_(std=gains.get(name.split(".")[-1], 1) / layer.in_features**0.5)
        elif isinstance(layer, nn.Embedding):
            layer.weight.normal_()


def detr(variant: Variant) -> Network:
    """Build DETR: a ResNet-50 under an encoder and a decoder."""
    kind = transformers.DetrForObjectDetection
    if variant.seeded:
        torch.manual_seed(0)
        model = kind(transformers.DetrConfig(num_labels=91))
        sharpen_attention(model)
        roughen(model)
        # DETR freezes its backbone's BatchNorms, so they are settled in a twin that has live ones.
        twin = timm_classifier("resnet50", Variant(seeded=True)).module.state_dict()
        backbone = next(each for each in model.modules() if hasattr(each, "layer4"))
        backbone.load_state_dict({name: twin[name] for name in backbone.state_dict()})
    else:
        model = kind.from_pretrained("facebook/detr-resnet-50")
    outputs = ["logits", "pred_boxes"]
    data_sets = two_data_sets("pixel_values", variant.batch, (480, 640), IMAGENET)
    return Network(Outputs(model, outputs), data_sets, outputs)
