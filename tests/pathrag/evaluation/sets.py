"""Small sets in each published layout. Their questions and answers are model-written."""

import io
import json
import pickle

import pyarrow as pa
from PIL import Image
from pyarrow import parquet

QUESTION, REFERENCE = "What stain is used?", "the tissue is stained with hematoxylin and eosin"


def write_pathvqa(folder, images):
    (folder / "qas" / "test").mkdir(parents=True)
    (folder / "images" / "test").mkdir(parents=True)
    records = []
    for number, rgb in enumerate(images):
        name = f"test_{number:04}"
        Image.fromarray(rgb).save(folder / "images" / "test" / f"{name}.jpg", quality=95)
        records.append({"image": name, "question": "Is it skin?", "answer": "yes"})
        records.append({"image": name, "question": QUESTION, "answer": REFERENCE})
    (folder / "qas" / "test" / "test_qa.pkl").write_bytes(pickle.dumps(records))
    return folder


def write_parquet(folder, images):
    (folder / "data").mkdir(parents=True)
    records = []
    for rgb in images:
        file = io.BytesIO()
        Image.fromarray(rgb).convert("CMYK").save(file, "JPEG", quality=95)
        image = {"bytes": file.getvalue(), "path": None}
        records.append({"image": image, "question": "Is it skin?", "answer": "no"})
        records.append({"image": image, "question": QUESTION, "answer": REFERENCE})
    parquet.write_table(pa.Table.from_pylist(records), folder / "data" / "test-00000-of-1.parquet")
    return folder


def write_arch_open(folder, images):
    pictures = folder / "arch" / "books_set" / "images"
    pictures.mkdir(parents=True)
    records = []
    for number, rgb in enumerate(images):
        Image.fromarray(rgb).save(pictures / f"ab-{number}.png")
        figure = {"figure_id": f"{number:02}", "letter": "A", "caption": "", "uuid": f"ab-{number}"}
        records.append({**figure, "Question_1": QUESTION, "Answer_1": REFERENCE})
    (folder / "textbook_qa_pairs.json").write_text(json.dumps(records))
    return folder / "textbook_qa_pairs.json"
