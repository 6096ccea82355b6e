"""A rank of the baseline of bench/detection.py: torchvision's Mask R-CNN under DDP.

Pictures are decoded, and masks drawn, before the clock starts. The worker does both as it trains.
"""

import argparse
import json
import os
import time
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from pycocotools.coco import COCO
from safetensors.torch import load_file
from torch import nn
from torchvision import io, models, ops
from torchvision.models import detection

Example = tuple[torch.Tensor, dict[str, torch.Tensor]]


def build_r50(weights: Path, labels: int, **sizes: int) -> Any:
    resnet = models.resnet50(norm_layer=ops.FrozenBatchNorm2d)
    resnet.load_state_dict(load_file(weights))
    backbone = detection.backbone_utils._resnet_fpn_extractor(resnet, trainable_layers=3)
    return detection.MaskRCNN(backbone, labels, **sizes)


def build_small(labels: int, **sizes: int) -> Any:
    def norm(channels: int) -> nn.Module:
        return nn.GroupNorm(min(32, channels // 2), channels)

    def block(before: int, after: int) -> Any:
        if before == after:
            return models.resnet.BasicBlock(before, after, norm_layer=norm)
        shortcut = nn.Sequential(nn.Conv2d(before, after, 1, 2, bias=False), norm(after))
        return models.resnet.BasicBlock(before, after, 2, shortcut, norm_layer=norm)

    widths = [32, 64, 128, 256]
    stem = [nn.Conv2d(3, 32, 7, 2, 3, bias=False), norm(32), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)]
    layers: OrderedDict[str, nn.Module] = OrderedDict(stem=nn.Sequential(*stem))
    for stage, width in enumerate(widths):
        layers[str(stage)] = nn.Sequential(block(max(32, width // 2), width), block(width, width))
    stages = {name: name for name in "0123"}
    return detection.MaskRCNN(
        detection.backbone_utils.BackboneWithFPN(nn.Sequential(layers), stages, widths, 64),
        rpn_anchor_generator=detection.rpn.AnchorGenerator(
            [(16 << level,) for level in range(5)], [(0.5, 1, 2)] * 5
        ),
        rpn_pre_nms_top_n_train=300,
        box_head=detection.faster_rcnn.TwoMLPHead(64 * 7 * 7, 256),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(256, labels),
        box_batch_size_per_image=128,
        box_positive_fraction=16 / 128,  # the worker trains 16 masks an image
        mask_head=detection.mask_rcnn.MaskRCNNHeads(64, [64] * 4, 1),
        mask_predictor=detection.mask_rcnn.MaskRCNNPredictor(64, 64, labels),
        **sizes,
    )


def load(coco: Any, folder: Path, image: dict[str, Any]) -> Example:
    objects = coco.imgToAnns[image["id"]]
    boxes = torch.tensor([annotation["bbox"] for annotation in objects])
    return io.decode_image(folder / image["file_name"], "RGB") / 255, {
        "boxes": ops.box_convert(boxes, "xywh", "xyxy"),
        "labels": torch.tensor([1 + list(coco.cats).index(a["category_id"]) for a in objects]),
        "masks": torch.stack([torch.from_numpy(coco.annToMask(a)) for a in objects]),
    }


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("annotations", "images", "output-dir", "backbone-weights"):
        parser.add_argument(f"--{name}", type=Path)
    for name in ("min-size", "max-size", "batch-size", "max-iter"):
        parser.add_argument(f"--{name}", type=int)
    parser.add_argument("--preset")
    parser.add_argument("--device")
    parser.add_argument("--tuned", action="store_true", help="channels-last, a fused optimiser")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    device = torch.device(options.device)
    if device.type == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    torch.manual_seed(0)

    coco = COCO(options.annotations)
    images = coco.dataset["images"]
    order = torch.utils.data.DistributedSampler[int](images, seed=0)
    examples = [load(coco, options.images, images[i]) for i in order]

    labels, sizes = len(coco.cats) + 1, {"min_size": options.min_size, "max_size": options.max_size}
    small = options.preset == "small"
    model = (
        build_small(labels, **sizes)
        if small
        else build_r50(options.backbone_weights, labels, **sizes)
    )
    model.to(device)
    if options.tuned:
        model.to(memory_format=torch.channels_last)
    ddp = nn.parallel.DistributedDataParallel(
        model, gradient_as_bucket_view=options.tuned, broadcast_buffers=not options.tuned
    )
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    rate = (1e-3 if small else 0.02 * options.batch_size / 16) / 3  # as the warm-up starts
    optimizer = (
        torch.optim.AdamW(trained, rate, fused=options.tuned)
        if small
        else torch.optim.SGD(trained, rate, momentum=0.9, weight_decay=1e-4, fused=options.tuned)
    )

    share = options.batch_size // dist.get_world_size()
    records = []
    dist.barrier()
    for step in range(options.max_iter):
        start = time.perf_counter()
        batch = examples[step * share : (step + 1) * share]
        pixels = [picture.to(device) for picture, _ in batch]
        targets = [{name: t.to(device) for name, t in target.items()} for _, target in batch]
        loss = sum(ddp(pixels, targets).values())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        record = {"step": step + 1, "loss": loss.item()}
        record["images_per_second"] = options.batch_size / (time.perf_counter() - start)
        records.append(json.dumps(record))
    if dist.get_rank() == 0:
        print(*records, sep="\n")
        (options.output_dir / "metrics.jsonl").write_text("\n".join(records))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
