"""A tiny set in COCO 2017's layout, and archives of it under the published names."""

import hashlib
import io
import json
import zipfile

from PIL import Image, ImageDraw

DEMO = "object_detection.zip"
TRAIN = "train2017.zip"


def tiny_coco():
    """The files' bytes by name."""
    files = {}
    for split in ("train2017", "val2017"):
        truth = {"images": [], "annotations": [], "categories": [{"id": 3, "name": "wedge"}]}
        for id in range(1, 5):
            outline = [5 * id, 10, 60, 20, 30, 55]
            picture, jpeg = Image.new("RGB", (64, 64)), io.BytesIO()
            ImageDraw.Draw(picture).polygon(outline, "red")
            picture.save(jpeg, "JPEG")
            files[f"{split}/{id}.jpg"] = jpeg.getvalue()
            truth["images"].append({"id": id, "file_name": f"{id}.jpg", "width": 64, "height": 64})
            truth["annotations"].append(
                {"id": id, "image_id": id, "category_id": 3, "segmentation": [outline]}
            )
        files[f"annotations/instances_{split}.json"] = json.dumps(truth).encode()
    return files


def write_tiny_coco(folder):
    for name, contents in tiny_coco().items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(contents)


def pack(files, folder=""):
    """A zip archive of the files within `folder`."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, contents in files.items():
            if not folder or name.startswith(f"{folder}/"):
                archive.writestr(name, contents)
    return packed.getvalue()


def coco_archives():
    files = tiny_coco()
    return {
        "annotations_trainval2017.zip": pack(files, "annotations"),
        "val2017.zip": pack(files, "val2017"),
        TRAIN: pack(files, "train2017"),
    }


def write_checksums(path, archives, digest=hashlib.md5):
    lines = [f"{digest(body).hexdigest()}  {name}\n" for name, body in archives.items()]
    path.write_text("".join(lines))
    return path


def visible_files(folder):
    files = {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
    return {name: contents for name, contents in files.items() if not name.startswith(".")}
