"""How well an image-text encoder tells labelled colon tiles apart by their classes' names.

python -m benchmarks.text_encoder DATA [--encoder siglip-base] [--set crc_val_more]

Each tile is encoded once, and scored against each name as `find` scores a patch.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
from PIL import Image

from plugin_server.core.settings import EncoderSettings
from plugin_server.models.encoders.catalogue import choose_encoder
from plugin_server.models.encoders.network import load_encoder
from plugin_server.operations.find.similarity.prompts import prompts_for, text_scores

NAMES = {
    "ADI": "adipose tissue",
    "DEB": "necrotic debris",
    "LYM": "lymphocytes",
    "MUC": "mucus",
    "MUS": "smooth muscle",
    "NORM": "normal colon mucosa",
    "STR": "cancer-associated stroma",
    "TUM": "colorectal adenocarcinoma",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--encoder", default="siglip-base")
    parser.add_argument("--set", default="crc_val_more")
    args = parser.parse_args()
    folder = args.data / "data" / args.set
    with (folder / "index.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    network = load_encoder(
        choose_encoder(args.encoder, EncoderSettings(), True).preset, "cpu", print
    )
    paths = [next((folder / "images").glob(f"{row['image']}.*")) for row in rows]
    images = [np.asarray(Image.open(path).convert("RGB")) for path in paths]
    patches = np.concatenate([network.encode_images([image]) for image in images])
    truth = np.array([row["class"] for row in rows])
    kinds, scores = np.unique(truth), []
    print("Text | AUROC | Its tiles that were found | Found tiles that were right")
    for kind in kinds:
        scores.append(text_scores(patches, *network.encode_texts(prompts_for(NAMES[kind]))))
        own, found = truth == kind, scores[-1] > 0.5
        auroc = (scores[-1][own, None] > scores[-1][~own]).mean()
        right = np.count_nonzero(own & found)
        print(f"{NAMES[kind]} | {auroc:.2f} | {right} of {own.sum()} | {right} of {found.sum()}")
    accuracy = (kinds[np.argmax(scores, axis=0)] == truth).mean()
    print(f"The best-scoring name is right for {accuracy:.0%}; chance is {1 / len(kinds):.0%}.")


if __name__ == "__main__":
    main()
