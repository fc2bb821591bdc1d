import json
import stat

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plugin_server.qupath.install import scripts_folder
from tests.qupath_scripts.support import GroovyError

pytestmark = pytest.mark.slow

URL = "new Settings(server: typed).url()"


@pytest.mark.parametrize(
    ("typed", "url"),
    [
        ("pathserver", "http://pathserver:50052"),
        ("  pathserver : 8080 / ", "http://pathserver:8080"),
        ("\ufeffHTTP://IMAGING.example.org:50052//\u00a0\r\n", "http://imaging.example.org:50052"),
        ('"https://path.example.org/"', "https://path.example.org"),
        ("https://example.org/tools/slidequery/", "https://example.org/tools/slidequery"),
        ("[::1]:9", "http://[::1]:9"),
    ],
)
def test_an_address_works_however_it_was_typed(groovy, typed, url):
    assert groovy(URL, typed=typed) == url


@pytest.mark.parametrize("typed", ["", "ftp://a", "a:0", "a:70000", "a:b", "me:secret@a", "a?b"])
def test_what_is_no_address_gets_an_example(groovy, typed):
    with pytest.raises(GroovyError, match="Give one such as"):
        groovy(URL, typed=typed)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text("ah1.:/ []-", max_size=12))
def test_a_tidied_address_stays_as_it_is(groovy, typed):
    try:
        url = groovy(URL, typed=typed)
    except GroovyError:
        return
    assert groovy(URL, typed=url) == url


@pytest.mark.parametrize(
    ("local", "remote"),
    [
        (r"s:\slides\Größe #2.svs", "/mnt/slides/Größe #2.svs"),
        (r"S:\Slides\old\a.svs", "/archive/a.svs"),
        (r"S:\Slides2\a.svs", "S:/Slides2/a.svs"),
        (r"\\NAS\share\a.svs", "/nas/a.svs"),
        ("/Volumes/lab/a.svs", "/a.svs"),
        ("/volumes/lab/a.svs", "/volumes/lab/a.svs"),
    ],
)
def test_paths_are_mapped_by_their_longest_folder(groovy, local, remote):
    paths = (
        'S:\\Slides\\ => /mnt/slides/\r\n\n"S:\\Slides\\old"=>/archive\n'
        "\\\\nas\\share => /nas\n/Volumes/lab => /"
    )
    assert groovy("new Settings(paths: p).serverPath(local)", p=paths, local=local) == remote


def test_a_bad_mapping_is_named(groovy):
    with pytest.raises(GroovyError, match='"/a = /b" is not a path mapping'):
        groovy("new Settings(paths: '/a = /b').check()")


@pytest.fixture
def file(groovy):
    path = groovy.home / "QuPath" / "slidequery.json"
    path.parent.mkdir(exist_ok=True)
    yield path
    path.unlink()


def test_settings_are_kept_from_other_users(groovy, file):
    groovy("new Settings(server: 'a:1', token: 'x=y').save()")
    assert groovy("Settings.load().with { [server, token] }") == ["a:1", "x=y"]
    assert json.loads(file.read_text())["format_version"] == 1
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_settings_are_read_however_an_editor_saved_them(groovy, file, encoding):
    file.write_text('{\r\n"paths": "/Größe => /b"}', encoding)
    assert groovy("Settings.load().paths") == "/Größe => /b"


@pytest.mark.parametrize(
    ("text", "advice"), [('{"server": ', "Delete it"), ('{"format_version": 2}', "newer")]
)
def test_unusable_settings_get_advice(groovy, file, text, advice):
    file.write_text(text)
    with pytest.raises(GroovyError, match=advice):
        groovy("Settings.load()")


def test_the_scripts_that_need_qupath_parse(groovy):
    files = [*scripts_folder().glob("*.groovy"), *scripts_folder().glob("slidequery/app/*")]
    code = """
        def unit = new org.codehaus.groovy.control.CompilationUnit()
        files.each { unit.addSource(new File(it)) }
        unit.compile(org.codehaus.groovy.control.Phases.CONVERSION)
        unit.AST.modules.size()
    """
    assert groovy(code, files=files) == len(files) > 10
