"""Tiny COCO-format sets: right triangles on black, whose colour tells their category."""

import json
import random

from PIL import Image, ImageDraw

CATEGORIES = [{"id": 7, "name": "red"}, {"id": 3, "name": "green"}]
COLOURS = {7: (255, 0, 0), 3: (0, 255, 0)}

# The flags of a run that takes a moment a step.
TINY = ("--preset", "small", "--min-size", 48, "--max-size", 64)


def invent(count, seed):
    """Returns the annotations of images that have one object each. Every third is a portrait."""
    chance = random.Random(seed)
    images, annotations = [], []
    for i in range(count):
        width, height = (48, 64) if i % 3 == 2 else (64, 48)
        image = {"id": 2**40 + 10 * i, "file_name": f"{i}.png", "width": width, "height": height}
        w, h = chance.randint(24, 36), chance.randint(24, 36)
        x, y = chance.randint(0, width - w), chance.randint(0, height - h)
        images.append(image)
        annotations.append(
            {
                "id": i + 1,
                "image_id": image["id"],
                "category_id": CATEGORIES[i % 2]["id"],
                "bbox": [x, y, w, h],
                "area": w * h / 2,
                "iscrowd": 0,
                "segmentation": [[x, y, x + w, y + h, x, y + h]],
            }
        )
    return {"info": {}, "images": images, "annotations": annotations, "categories": CATEGORIES}


def write(folder, split, contents):
    """Draws the pictures, and returns the annotation file. An image's blue level is its index."""
    (folder / split).mkdir(parents=True)
    for i, image in enumerate(contents["images"]):
        picture = Image.new("RGB", (image["width"], image["height"]), (0, 0, i))
        for annotation in contents["annotations"]:
            if annotation["image_id"] != image["id"]:
                continue
            x, y, w, h = annotation["bbox"]
            corners = [(x, y), (x + w - 1, y + h - 1), (x, y + h - 1)]
            red, green, _ = COLOURS[annotation["category_id"]]
            ImageDraw.Draw(picture).polygon(corners, fill=(red, green, i))
        picture.save(folder / split / image["file_name"])
    file = folder / "annotations" / f"instances_{split}.json"
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps(contents))
    return file
