"""The models of tensorrt_models.csv that timm or torchvision has, layer for layer.

Those that differ are left out, such as PaddleClas's ViT-small with its eight layers, its Xception
and GoogLeNet, and the detectors and segmenters, whose times also include their post-processing.
"""

import re

TORCHVISION = "torchvision."
# A model whose branches and batch norms were merged by its own code, as a RepVGG's are to serve it.
MERGED = "merged."

# Patterns of the publishers' names in lower case, and what each stands for.
SAME_MODELS = {
    r"(dla\d+(x2?)?(_c)?|dpn\d+|vgg\d+|darknet53|resnet\d+|mixnet_[sml])": r"\1",
    r"(densenet(121|161|169|201)|pvt_v2_b\d|efficientnet_b0)": r"\1",
    r"(deit_\w+|vit_(base|large)_patch\w+|res2net50_\d+w_\ds)": r"\1",
    r"vit_(base|large)": r"vit_\1_patch16_224",
    r"efficientnet(b\d)": r"efficientnet_\1",
    r"(hrnet_w\d+)_c": r"\1",
    r"inception(v[34])": r"inception_\1",
    r"(xception\d+)_deeplab": r"\1",
    r"(nextvit_\w+)_224": r"\1",
    r"rexnet_(\d)_(\d)": r"rexnet_\1\g<2>0",
    r"regnetx_200mf": "regnetx_002",
    r"regnetx_4gf": "regnetx_040",
    r"regnetx_32gf": "regnetx_320",
    r"regnety(\d)00": r"regnety_00\1",
    r"(repvgg_[ab]\d(g4)?)": MERGED + r"\1",
    r"(res2net(50|101))_vd_26w_4s": r"\1d",
    r"resnest50": "resnest50d",
    r"resnest101": "resnest101e",
    r"(resnet\d+)_v([cd])": r"\1\2",
    r"(resnext50_32x4d|resnext101_\d+x4d)": r"\1",
    r"resnext50_vd_32x4d": "resnext50d_32x4d",
    r"(resnext101_32x(8|16|32)d)_wsl": r"\1",
    r"se_(resnext\d+_32x4d)": r"se\1",
    r"(pcpvt_\w+)": r"twins_\1",
    r"alt_gvt_(\w+)": r"twins_svt_\1",
    r"mobilenet_v2": "mobilenetv2_100",
    r"mobilenet_v3_(\w+)": r"mobilenetv3_\1_100",
    r"((se)?resnet50)_8xb32_in1k": r"\1",
    r"resnext50-32x4d_8xb32_in1k": "resnext50_32x4d",
    r"(alexnet|squeezenet1_[01])": TORCHVISION + r"\1",
    r"shufflenet-v2-1x_16xb64_in1k": TORCHVISION + "shufflenet_v2_x1_0",
}


def same_model(published_name: str) -> str | None:
    for pattern, name in SAME_MODELS.items():
        if match := re.fullmatch(pattern, published_name.lower()):
            return match.expand(name)
    return None
