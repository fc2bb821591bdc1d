import numpy as np
from PIL import Image

from pknet.data.absent import Blank, Patched, with_absent
from pknet.data.samples import ImageFile, Sample, usual_sides


def pictures(count, side=100, mpp=None):
    return [Blank((side, side), mpp, grey) for grey in range(count)]


def test_an_expression_is_lent_only_to_images_of_other_cells():
    texts = ["tumour nest", "malignant cells", "lymphocytes"]
    given = [Sample(p, texts[i % 3], (0, 0, 100, 100)) for i, p in enumerate(pictures(30))]
    own = {sample.picture: sample.expression for sample in given}

    made = with_absent(given, 2)[30:]

    pairs = {(own[s.picture], s.expression) for s in made if s.picture in own}
    assert len(made) == 60
    assert len(pairs) == 4
    assert all(pair.count("lymphocytes") == 1 for pair in pairs)


def test_a_covered_box_is_gone_and_its_twin_keeps_it(tmp_path):
    image = Image.new("RGB", (100, 100), "white")
    image.paste("black", (10, 10, 30, 40))
    image.save(tmp_path / "a.png")
    given = Sample(ImageFile(tmp_path / "a.png", image.size), "tumour", (10, 10, 30, 40))

    made = [s for s in with_absent([given], 8) if isinstance(s.picture, Patched)]

    assert {sample.box for sample in made} == {None, given.box}
    for sample in made:
        assert (np.asarray(sample.picture.open())[..., 0] == 0).sum() == (600 if sample.box else 0)


def test_nothing_is_made_when_there_are_enough():
    given = [Sample(p, "tumour", box) for p in pictures(2) for box in (None, (0, 0, 9, 9))]

    assert with_absent(given, 0.25) == given


def test_slides_are_tiled_at_the_usual_sizes_of_the_training_images():
    images = [*pictures(5, 1024), *pictures(4, 1024, mpp=0.5), *pictures(1, 300)]

    assert usual_sides([Sample(p, "x", None) for p in images], 0.25) == (1024, 2048)
