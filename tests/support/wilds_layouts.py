"""Small copies of the WILDS directories, with their owners' file names and columns."""

import csv
import json
from itertools import product

import numpy as np
import pandas as pd
from PIL import Image

from dgkit.neural.training.seeding import use_torch_seed

WORDS = ["good", "bad", "book", "na"]


def save_image(path, color, side=8):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (side, side), tuple(color)).save(path, "PNG")


def encode_row_as_color(row):
    """A colour that tells which line of the metadata an image belongs to."""
    return row % 256, row // 256, 100


def camelyon17(root, per_cell=4):
    """One patient in each of five hospitals. Every fourth patch has the split 1."""
    directory, rows = root / "camelyon17_v1.0", []
    for row, (centre, tumour, i) in enumerate(product(range(5), (0, 1), range(per_cell))):
        patient, node, x, y = f"{20 * centre + 4:03}", centre % 3, 96 * i, 32 + tumour
        slide = f"patient_{patient}_node_{node}"
        save_image(
            directory / "patches" / slide / f"patch_{slide}_x_{x}_y_{y}.png",
            encode_row_as_color(row),
        )
        rows.append((patient, node, x, y, tumour, 10 * centre, centre, int(i % 4 == 0)))
    columns = ["patient", "node", "x_coord", "y_coord", "tumor", "slide", "center", "split"]
    pd.DataFrame(rows, columns=columns).to_csv(directory / "metadata.csv")
    return directory


def fmow(root, rows):
    """``rows`` hold a split, a category, a timestamp and a country."""
    directory = root / "fmow_v1.1"
    table = pd.DataFrame(rows, columns=["split", "category", "timestamp", "country_code"])
    for row in table.index[table.split != "seq"]:
        save_image(directory / "images" / f"rgb_img_{row}.png", encode_row_as_color(row))
    table.assign(lat=0.0).to_csv(directory / "rgb_metadata.csv", index=False)
    (directory / "country_code_mapping.csv").write_text(
        "name,alpha-2,alpha-3,region\nNamibia,NA,NAM,Africa\nPeru,PE,PER,Americas\nAntarctica,AQ,ATA,\n"
    )
    return directory


def iwildcam(root, rows):
    """``rows`` hold a split, a camera and a class.

    An animal has a mask on its left half; or, in every third row, a box on its top half.
    """
    directory = root / "iwildcam_v2.0"
    table = pd.DataFrame(rows, columns=["split", "location_remapped", "y"])
    table["image_id"] = [f"{row:04}-abc" for row in table.index]
    table = table.assign(
        filename=table.image_id + ".jpg", location=999 - table.location_remapped
    )
    (directory / "instance_masks").mkdir(parents=True)
    boxes = []
    for row, name, y in table[["image_id", "y"]].itertuples():
        save_image(directory / "train" / f"{name}.jpg", encode_row_as_color(row))
        found = [{"category": "1", "conf": 0.9, "bbox": [0, 0, 1, 0.5]}] if y else []
        boxes.append({"id": name, "max_detection_conf": 0.9 * bool(y), "detections": found})
        if y and row % 3:
            instances = np.tile(np.uint8([1, 1, 2, 2, 0, 0, 0, 0]), (8, 1))
            Image.fromarray(instances).save(directory / "instance_masks" / f"{name}.png")
    (directory / "megadetector_results.json").write_text(json.dumps({"images": boxes}))
    table.to_csv(directory / "metadata.csv")
    return directory


def camera_traps(root):
    """All five splits, with three species. Only camera 0 sees the class 7 in training."""
    cameras = {"train": (0, 1), "id_val": (1,), "id_test": (0,), "val": (2,), "test": (3,)}
    rows = [
        (split, camera, y)
        for split in cameras
        for camera, y, _ in product(cameras[split], (0, 3, 5, 7), range(2))
        if (split, camera, y) != ("train", 1, 7)
    ]
    return iwildcam(root, rows)


def amazon(root, rows):
    """``rows`` hold a split's code, a reviewer, a rating and a text."""
    directory = root / "amazon_v2.1"
    (directory / "splits").mkdir(parents=True)
    table = pd.DataFrame(rows, columns=["split", "reviewerID", "overall", "reviewText"])
    table.pop("split").to_csv(directory / "splits" / "user.csv", index=False)
    table = table.astype({"overall": float}).assign(verified=True, reviewYear=2015)
    table.to_csv(directory / "reviews.csv", index=False, quoting=csv.QUOTE_NONNUMERIC)
    return directory


def save_tiny_bert(directory):
    """Save a random BERT that knows ``WORDS``, and give its embeddings of them."""
    import transformers

    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    config = transformers.BertConfig(vocab_size=len(tokens), num_attention_heads=2, **sizes)
    with use_torch_seed(0):
        model = transformers.BertForMaskedLM(config)
    model.save_pretrained(directory)
    vocabulary = {token: number for number, token in enumerate(tokens)}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(directory)
    return model.get_input_embeddings().weight.detach().numpy()[-len(WORDS) :]
