"""What is drawn decides what is measured, in every form that a drawing comes in."""

import gzip
import json

import numpy as np
import pytest
import shapely
from shapely.geometry import mapping, shape

from plugin_server import errors
from plugin_server.annotations.roi import read_regions, read_roi
from plugin_server.core.geometry import Plane

PX_MM2 = 0.25e-6
LEFT, RIGHT, INNER = (0, 0, 100, 200), (120, 0, 220, 100), (20, 20, 60, 70)


def drawn(box, kind="annotation", plane=None, id=None, **properties):
    geometry = mapping(shapely.box(*box)) | ({"plane": plane} if plane else {})
    properties = {"objectType": kind, **properties}
    return {"type": "Feature", "id": id, "geometry": geometry, "properties": properties}


def corners(box):
    return shapely.box(*box).exterior.coords[:-1]


def region(points, kind=0, negative=0, more=""):
    vertices = "".join(f'<Vertex X="{x}" Y="{y}" Z="0"/>' for x, y in points)
    head = f'<Region Type="{kind}" NegativeROA="{negative}" {more}>'
    return f"{head}<Vertices>{vertices}</Vertices></Region>"


def imagescope(**layers):
    return "<Annotations>{}</Annotations>".format(
        "".join(
            f'<Annotation Name="{name}"><Regions>{"".join(regions)}</Regions></Annotation>'
            for name, regions in layers.items()
        )
    )


def asap(*shapes, groups=""):
    """The corners are listed out of order, with the decimal commas of a German computer."""
    parts = []
    for group, kind, points in shapes:
        listed = [
            f'<Coordinate Order="{n}" X="{x:.1f}" Y="{y:.1f}"/>'.replace(".", ",")
            for n, (x, y) in enumerate(points)
        ]
        parts.append(
            f'<Annotation Name="Jane Doe" Type="{kind}" PartOfGroup="{group}">'
            f"<Coordinates>{''.join(listed[::2] + listed[1::2])}</Coordinates></Annotation>"
        )
    return (
        f'<?xml version="1.0"?>\n<ASAP_Annotations><Annotations>{"".join(parts)}</Annotations>'
        f"<AnnotationGroups>{groups}</AnnotationGroups></ASAP_Annotations>"
    )


@pytest.fixture(scope="module")
def slide(tissue, write_slide):
    return write_slide(tissue[192:448, 64:320])


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "drawn").write_text(
            content if isinstance(content, str) else json.dumps(content)
        )
        return tmp_path / "drawn"

    return save


TUMOUR, IGNORE = {"classification": "Tumor"}, {"classification": {"name": "Ignore*"}}
CHILD = drawn(INNER, id="c", **TUMOUR)
CASES = {
    "a missing core, with what it holds": (
        [
            drawn(LEFT, "tmaCore", isMissing=True, childObjects=[CHILD]),
            CHILD,
            drawn(RIGHT, "tmaCore", isMissing=False),
        ],
        [10_000],
    ),
    "ignored areas": (
        [
            drawn(LEFT, **TUMOUR),
            drawn(INNER, **IGNORE),
            drawn(RIGHT, classification="Tumor: Fold*"),
        ],
        [18_000],
    ),
    "Region* is a region": ([drawn(LEFT, classification="Region*")], [20_000]),
    "other planes": (
        [drawn(LEFT, plane={"z": 2}), drawn(INNER, plane={"t": 1}), drawn(RIGHT, plane={"c": 1})],
        [10_000],
    ),
    "a child that is also listed by itself": (
        [drawn(LEFT, id="p", childObjects=[CHILD]), dict(CHILD)],
        [20_000, 2000],
    ),
    "the root": (
        {"type": "Feature", "properties": {"objectType": "root", "childObjects": [CHILD]}},
        [2000],
    ),
    "ImageScope's negative region cuts its own layer and spares an island": (
        imagescope(
            Tumor=[
                region(corners(LEFT)),
                region(corners(INNER), negative=1),
                region(corners((30, 30, 40, 40)), kind=1),
            ],
            Stroma=[region(corners((0, 0, 50, 50)))],
        ),
        [18_000, 100, 2500],
    ),
    "ImageScope's shapes, rulers and results": (
        imagescope(
            Drawn=[region([(0, 0), (200, 100)], kind=2), region([(0, 0), (9, 9)], kind=4)],
            Results=[region(corners(LEFT), more='InputRegionId="1"')],
        ),
        [np.pi * 5000],
    ),
    "a layer of negative regions alone": (
        imagescope(A=[region(corners(LEFT))], B=[region(corners(INNER), negative=1)]),
        [18_000],
    ),
    "ASAP": (
        asap(
            ("Tumor", "Spline", corners(LEFT)),
            ("Exclusion", "Polygon", corners(INNER)),
            ("None", "Rectangle", corners(RIGHT)),
            ("Tumor", "PointSet", corners((0, 0, 250, 250))),
        ),
        [18_000, 10_000],
    ),
    "CAMELYON16": (
        asap(("_0", "Polygon", corners(LEFT)), ("_2", "Polygon", corners(INNER))),
        [18_000],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_each_region_is_measured_as_it_was_meant(case, client, slide, saved):
    content, areas_px = CASES[case]

    rows = client.measure(slide, roi=saved(content), each=True).summary.rows

    assert [row["region_mm2"] / PX_MM2 for row in rows] == pytest.approx(areas_px, rel=1e-3)


@pytest.mark.parametrize(
    "content",
    [
        [
            drawn(LEFT, classification="{'name': 'Tumor', 'color': [200, 0, 0]}"),
            drawn(RIGHT, classification='{ "names": [ "tumor", "Invasive" ], "color": null }'),
            drawn((0, 210, 50, 250), classification="Tumor bed"),
            drawn(INNER, **IGNORE),
        ],
        asap(
            ("Tumor", "Polygon", corners(LEFT)),
            ("Invasive", "Polygon", corners(RIGHT)),
            ("Stroma", "Polygon", corners((0, 210, 50, 250))),
            ("Ignore", "Polygon", corners(INNER)),
            groups='<Group Name="Invasive" PartOfGroup="Tumor"/>',
        ),
    ],
    ids=["GeoJSON", "XML"],
)
def test_a_class_takes_in_its_subclasses(content, run_cli, remote, slide, saved):
    ran = run_cli("measure", slide, "--roi", saved(content), "--roi-class", "TUMOR", "--json")
    rows = remote.measure(slide, roi=saved(content), roi_class="Tumor", each=True).summary.rows

    assert f"{28_000 * PX_MM2:g}" in ran.stdout
    assert [row["region_class"].lower() for row in rows] == ["tumor", "tumor: invasive"]


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        ([drawn(LEFT, plane={"z": 1})], {}, "other planes: 1"),
        ([drawn(LEFT, "tmaCore", isMissing=True), drawn(INNER, "cell")], {}, "missing TMA cores"),
        ([drawn(LEFT, **IGNORE)], {}, "ignored areas: 1"),
        ([drawn(LEFT, **TUMOUR)], {"roi_class": "Stroma"}, "Its classes are: Tumor"),
        ([drawn(LEFT, classification="{'name': array([1])}")], {}, "field classification"),
        ("<annotations/>", {}, "neither ImageScope's nor ASAP's"),
        (imagescope(A=[region(corners(LEFT))])[:-30], {}, "not valid XML"),
    ],
)
def test_a_drawing_that_leaves_nothing_is_refused(content, options, words, client, slide, saved):
    with pytest.raises(errors.RequestError, match=words):
        client.describe(slide, roi=saved(content), **options)


def test_xml_is_placed_on_a_cropped_slide_or_refused():
    cropped = Plane(left=1000, top=500)
    text = asap(("None", "Polygon", corners((1050, 600, 1100, 700))))

    assert read_regions(text, plane=cropped)[0][0].outline_px.bounds == (50, 100, 100, 200)
    with pytest.raises(errors.RequestError, match="cannot be placed"):
        read_regions(imagescope(A=[region(corners(LEFT))]), plane=cropped)


def test_nuclei_are_read_as_regions_are(client, slide, saved):
    cells = [drawn((10 * n, 5, 10 * n + 8, 13), "cell", classification="Tumor") for n in range(6)]
    cells[0]["geometry"]["plane"], cells[1]["properties"]["classification"] = {"z": 1}, "Ignore*"
    lost = drawn(LEFT, "tmaCore", isMissing=True, childObjects=[cells.pop()])
    dots = asap(("Tumor", "Dot", [(5, 5)]), ("Tumor", "PointSet", [(20, 20), (40, 40)]))

    for content in ([lost, drawn(RIGHT, childObjects=cells)], dots):
        answer = client.ask(slide, "How many cells are there?", nuclei=saved(content), vlm="none")
        assert answer.summary.measured.counts == {"Tumor": 3}


def test_a_name_becomes_a_class_only_when_asked(run_cli, client, slide, saved, tmp_path):
    examples = saved([drawn(LEFT, name="Jane Doe"), drawn(RIGHT, classification="{'name': 'Fat'}")])

    plain = client.teach(slide, examples).summary
    alike = client.find(slide, like=[drawn(LEFT, name="Jane Doe")])
    asked = run_cli(
        "teach", slide, "--examples", examples, "-o", "m.safetensors", "--names-as-classes"
    )

    assert [each.name for each in plain.classes] == ["Fat"]
    assert b"Jane" not in plain.content and "Jane" not in json.dumps(alike.geojson())
    assert "Jane Doe: 1 example" in asked.stdout


def test_xml_teaches_its_layers(client, slide, saved):
    text = imagescope(
        Tumor=[region(corners(LEFT)), region(corners(INNER), negative=1)],
        Stroma=[region(corners(RIGHT))],
    )

    classes = client.teach(slide, saved(text)).summary.classes

    assert {each.name: each.examples for each in classes} == {"Tumor": 1, "Stroma": 1}


def test_a_traced_outline_is_measured(client, slide):
    angles = np.linspace(0, 2 * np.pi, 200_000, endpoint=False)
    ring = (128 + 128j) + (100 + 2 * np.sin(500 * angles)) * np.exp(1j * angles)
    outline = shapely.Polygon(np.c_[ring.real, ring.imag].round(2))

    (row,) = client.measure(slide, roi=outline).summary.rows

    assert row["region_mm2"] == pytest.approx(outline.area * PX_MM2, rel=1e-3)


def test_scribbles_and_packed_filler_are_refused(client, slide, tmp_path):
    random = np.random.default_rng(0)
    scribble = shapely.Polygon(random.uniform(0, 250, (1000, 2)))
    many = [shapely.Polygon(random.uniform(0, 250, (100, 2))) for _ in range(50)]
    (tmp_path / "a.geojson.gz").write_bytes(gzip.compress(b" " * (1 << 20)) * 400)

    for roi in (scribble, many, tmp_path / "a.geojson.gz"):
        with pytest.raises(errors.LimitError):
            client.describe(slide, roi=roi)


@pytest.mark.parametrize("seed", range(20))
def test_every_format_holds_the_points_that_were_drawn_and_not_cut_out(seed):
    random = np.random.default_rng(seed)
    rings = [random.uniform(0, 60, 2) + random.uniform(0, 40, (3, 2)) for _ in range(7)]
    shapes = [shapely.Polygon(ring.round(1)) for ring in rings]
    holes = [hole for hole in shapes[4:] if not any(map(hole.covers, shapes[:4]))]
    signed = [(each, 0) for each in shapes[:4]] + [(each, 1) for each in holes]
    features = [
        drawn(LEFT, **(IGNORE if cut else TUMOUR)) | {"geometry": mapping(each)}
        for each, cut in signed
    ]
    texts = [
        json.dumps(features),
        imagescope(A=[region(each.exterior.coords, negative=cut) for each, cut in signed]),
        asap(*((f"_{2 * cut}", "Polygon", each.exterior.coords) for each, cut in signed)),
    ]
    points = random.uniform(0, 100, (500, 2))
    inside = [shapely.contains_xy(shape(each), points) for each, _ in signed]
    expected = np.any(inside[:4], axis=0) & ~np.any(inside[4:], axis=0)

    for text in texts:
        assert np.array_equal(shapely.contains_xy(read_roi(text), points), expected)
