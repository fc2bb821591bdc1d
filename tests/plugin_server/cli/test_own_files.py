"""No command replaces a file that slidequery did not write."""

import json

import pytest

BOX = {"type": "Polygon", "coordinates": [[[0, 0], [200, 0], [200, 200], [0, 200], [0, 0]]]}
DRAWING = json.dumps({"type": "Feature", "geometry": BOX, "properties": {"classification": "A"}})


@pytest.fixture(scope="module")
def slide(tissue, write_slide):
    return write_slide(tissue[192:448, 64:320], "a.tiff")


@pytest.fixture(scope="module")
def run(client, slide, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    client.scan(slide, folder, find="stroma", measure=True)
    return folder


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("tissue SLIDE -o FILE", "a.geojson"),
        ("find SLIDE stroma --preview FILE", "a.png"),
        ("measure SLIDE -o FILE", "a.csv"),
        ("nuclei SLIDE -o FILE", "a.parquet"),
        ("graph SLIDE -o FILE", "a.npz"),
        ("embed SLIDE -o FILE", "a.h5"),
        ("teach SLIDE --examples drawn.json -o m.safetensors --suggestions FILE", "a.geojson"),
        ("export RUN --to geojson -o .", "a.geojson"),
        ("export RUN --to asap -o .", "a.xml"),
        ("export RUN --to csv --per region -o .", "measurements.csv"),
        ("export RUN --to coco -o FILE", "a.json"),
        ("export RUN --to refpath -o .", "refpath.jsonl"),
    ],
)
def test_only_our_own_unchanged_file_is_replaced(command, name, run_cli, slide, run, tmp_path):
    words = [{"SLIDE": slide, "RUN": run, "FILE": name}.get(w, w) for w in command.split()]
    file = tmp_path / name
    for path in (file, tmp_path / "drawn.json"):
        path.write_text(DRAWING)

    refused = run_cli(*words)
    assert (refused.returncode, file.read_text()) == (1, DRAWING)
    assert "--overwrite" in refused.stderr

    assert run_cli(*words, "--overwrite").returncode == 0
    assert run_cli(*words).returncode == 0

    edited = file.read_bytes() + b"\n"
    file.write_bytes(edited)
    assert (run_cli(*words).returncode, file.read_bytes()) == (1, edited)


def test_the_demo_keeps_a_file_of_yours(run_cli, tmp_path):
    (tmp_path / "ask.geojson").write_text(DRAWING)

    assert run_cli("demo", "-o", ".").returncode == 1
    assert [path.name for path in tmp_path.iterdir()] == ["ask.geojson"]
