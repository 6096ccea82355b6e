"""Mask R-CNN from torchvision's parts, in the plainest way, with dense convolutions throughout.

Our boxes include their last pixel, and torchvision's do not: `exclusive` and `inclusive` convert.
"""

import torch
import torchvision
from torch.nn import functional
from torchvision import ops
from torchvision.models.detection._utils import BoxCoder, Matcher
from torchvision.ops.poolers import LevelMapper

LAST_PIXEL = torch.tensor([0.0, 0, 1, 1])

# Detectron's anchors, as width and height, for each stride.
ANCHORS = {
    4: [(48, 24), (32, 32), (24, 48)],
    8: [(88, 48), (64, 64), (48, 96)],
    16: [(184, 96), (128, 128), (88, 176)],
    32: [(360, 176), (256, 256), (184, 368)],
    64: [(728, 368), (512, 512), (360, 720)],
}
ANCHOR_CODER = BoxCoder((1, 1, 1, 1))
REGION_CODER = BoxCoder((10, 10, 5, 5))


def exclusive(boxes):
    return boxes + LAST_PIXEL


def inclusive(boxes):
    return boxes - LAST_PIXEL


def normalised(pixels):
    scaled = pixels.permute(2, 0, 1) / 255
    mean, deviation = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    return torchvision.transforms.functional.normalize(scaled, mean, deviation)


def stages(resnet, batch):
    outputs = [resnet.maxpool(resnet.relu(resnet.bn1(resnet.conv1(batch))))]
    for layer in (resnet.layer1, resnet.layer2, resnet.layer3, resnet.layer4):
        outputs.append(layer(outputs[-1]))
    return outputs[1:]


def roi_align(maps, boxes, images, size):
    """Returns the pooled features and each box's level."""
    levels = LevelMapper(2, 5)([exclusive(boxes)])
    regions = torch.cat([images[:, None], boxes], 1)
    pooled = torch.zeros(len(boxes), maps[0].shape[1], size, size)
    for level in range(4):
        pooled[levels == level] = ops.roi_align(
            maps[level], regions[levels == level], size, 1 / (4 << level), 2, aligned=False
        )
    return pooled, levels


def decode(coder, deltas, references, pixels):
    boxes = inclusive(coder.decode_single(deltas, exclusive(references)))
    return ops.clip_boxes_to_image(boxes, (pixels.shape[0] - 1, pixels.shape[1] - 1))


def match(matcher, truth, candidates):
    """Each candidate's object; -1 for background and -2 for neither."""
    if len(truth) == 0:
        return torch.full((len(candidates),), -1)
    return matcher(ops.box_iou(exclusive(truth), exclusive(candidates)))


class MaskRcnn:
    """Takes the worker's weights. It trains on every eligible anchor and region."""

    def __init__(self, weights):
        self.resnet = torchvision.models.ResNet(
            torchvision.models.resnet.BasicBlock,
            [1, 1, 1, 1],
            norm_layer=lambda channels: torch.nn.GroupNorm(32, channels),
        )
        self.resnet.fc = torch.nn.Identity()
        self.weights = {name: tensor.clone().requires_grad_() for name, tensor in weights.items()}
        for name, parameter in self.resnet.named_parameters(prefix="backbone"):
            parameter.data = weights[name]
            self.weights[name] = parameter

    def layer(self, name, x):
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        if weight.dim() == 2:
            return functional.linear(x, weight, bias)
        if name.endswith("upsample"):
            return functional.conv_transpose2d(x, weight, bias, stride=2)
        return functional.conv2d(x, weight, bias, padding="same")

    def pyramid(self, images):
        height, width = (max(-(-i.shape[axis] // 32) * 32 for i in images) for axis in (0, 1))
        padded = [
            functional.pad(normalised(i), (0, width - i.shape[1], 0, height - i.shape[0]))
            for i in images
        ]
        maps, above = [], 0
        for level, stage in reversed(list(enumerate(stages(self.resnet, torch.stack(padded)), 2))):
            merged = self.layer(f"fpn.lateral{level}", stage) + above
            maps.insert(0, self.layer(f"fpn.output{level}", merged))
            above = functional.interpolate(merged, scale_factor=2)
        return [*maps, maps[-1][:, :, ::2, ::2]]

    def rpn(self, maps, image):
        """For each level: anchors, logits and deltas."""
        levels = []
        for features, (stride, sizes) in zip(maps, ANCHORS.items(), strict=True):
            hidden = self.layer("rpn.conv", features[image]).relu()
            middle = (stride - 1) / 2
            centred = [
                (x * stride + middle, y * stride + middle, width - 1, height - 1)
                for y in range(features.shape[2])
                for x in range(features.shape[3])
                for width, height in sizes
            ]
            anchors = ops.box_convert(torch.tensor(centred), "cxcywh", "xyxy")
            logits = self.layer("rpn.objectness", hidden).permute(1, 2, 0).flatten()
            deltas = self.layer("rpn.deltas", hidden).permute(1, 2, 0).reshape(-1, 4)
            levels.append((anchors, logits, deltas))
        return levels

    @torch.no_grad()
    def propose(self, levels, pixels, per_level):
        """Best first."""
        proposals, scores = [], []
        for anchors, logits, deltas in levels:
            best = logits.argsort(descending=True)[:per_level]
            boxes = decode(ANCHOR_CODER, deltas[best], anchors[best], pixels)
            kept = ops.nms(exclusive(boxes), logits[best], 0.7)
            proposals.append(boxes[kept])
            scores.append(logits[best][kept])
        return torch.cat(proposals)[torch.cat(scores).argsort(descending=True)]

    def box_head(self, maps, boxes, image):
        pooled, _ = roi_align(maps, boxes, torch.full((len(boxes),), image), 7)
        hidden = self.layer("box_head.fc1", pooled.permute(0, 2, 3, 1).flatten(1)).relu()
        hidden = self.layer("box_head.fc2", hidden).relu()
        deltas = self.layer("box_head.deltas", hidden).view(len(boxes), -1, 4)
        return self.layer("box_head.classes", hidden), deltas

    def mask_head(self, maps, boxes, image, labels):
        x, _ = roi_align(maps, boxes, torch.full((len(boxes),), image), 14)
        for name in ("conv1", "conv2", "conv3", "conv4", "upsample"):
            x = self.layer(f"mask_head.{name}", x).relu()
        return self.layer("mask_head.logits", x)[range(len(labels)), labels]

    def rpn_losses(self, levels, sample):
        """Unreduced: for each anchor that trains, and for each coordinate of the positives."""
        anchors, logits, deltas = map(torch.cat, zip(*levels, strict=True))
        height, width, _ = sample["pixels"].shape
        objects = match(Matcher(0.7, 0.3, True), sample["boxes"], anchors)
        objects[(anchors < 0).any(1) | (anchors[:, 2] >= width) | (anchors[:, 3] >= height)] = -2
        used, found = objects >= -1, objects >= 0
        truth = exclusive(sample["boxes"][objects[found]])
        targets = ANCHOR_CODER.encode_single(truth, exclusive(anchors[found]))
        return (
            functional.binary_cross_entropy_with_logits(
                logits[used], found[used].float(), reduction="none"
            ),
            functional.smooth_l1_loss(deltas[found], targets, beta=1 / 9, reduction="none"),
        )

    def head_losses(self, maps, image, proposals, sample):
        regions = torch.cat([proposals, sample["boxes"]])
        objects = match(Matcher(0.5, 0.5), sample["boxes"], regions)
        found = objects >= 0
        labels = torch.cat([sample["labels"], torch.tensor([0])])[objects]
        logits, deltas = self.box_head(maps, regions, image)
        truth = exclusive(sample["boxes"][objects[found]])
        targets = REGION_CODER.encode_single(truth, exclusive(regions[found]))
        masked = torch.cat([sample["has_mask"], torch.tensor([False])])[objects]
        return (
            functional.cross_entropy(logits, labels, reduction="none"),
            functional.smooth_l1_loss(deltas[found, labels[found]], targets, reduction="none"),
            functional.binary_cross_entropy_with_logits(
                self.mask_head(maps, regions[masked], image, labels[masked]),
                sample["masks"][objects[masked]].float(),
                reduction="none",
            ),
        )

    def losses(self, samples, per_level):
        maps = self.pyramid([sample["pixels"] for sample in samples])
        terms = []
        for image, sample in enumerate(samples):
            levels = self.rpn(maps, image)
            proposals = self.propose(levels, sample["pixels"], per_level)
            terms.append(
                self.rpn_losses(levels, sample) + self.head_losses(maps, image, proposals, sample)
            )
        objectness, rpn_box, classes, box, mask = map(torch.cat, zip(*terms, strict=True))
        rpn = [objectness.mean(), rpn_box.sum() / len(objectness)]
        return torch.stack([*rpn, classes.mean(), box.sum() / len(classes), mask.mean()])

    @torch.no_grad()
    def detect(self, pixels, proposal_count):
        maps = self.pyramid([pixels])
        proposals = self.propose(self.rpn(maps, 0), pixels, proposal_count)[:proposal_count]
        logits, deltas = self.box_head(maps, proposals, 0)
        regions, labels = (logits.softmax(1) > 0.05).nonzero(as_tuple=True)
        regions, labels = regions[labels > 0], labels[labels > 0]
        scores = logits.softmax(1)[regions, labels]
        boxes = decode(REGION_CODER, deltas[regions, labels], proposals[regions], pixels)
        best = ops.batched_nms(exclusive(boxes), scores, labels, 0.5)[:100]
        masks = self.mask_head(maps, boxes[best], 0, labels[best]).sigmoid()
        return {
            "boxes": boxes[best],
            "scores": scores[best],
            "labels": labels[best],
            "masks": masks,
        }
