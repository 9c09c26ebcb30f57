"""The manual's examples run, its links lead somewhere, and it names all that is public."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import gpunoise as gn
from tests.files import counts, listed, save_envi
from tests.scenes import noisy_landscape

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def text_of(page):
    return page.read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text_of(page), re.MULTILINE | re.DOTALL)


def commands(page):
    lines = (line.split("#")[0] for block in blocks(page, "sh") for line in block.splitlines())
    return [line.removeprefix("gpunoise ") for line in lines if line.startswith("gpunoise ")]


@pytest.fixture
def at_hand(rng, tmp_path, monkeypatch):
    """The files, and by name the arrays, that the examples take for granted."""
    monkeypatch.chdir(tmp_path)
    wavelengths = listed(range(400, 720, 20))
    save_envi("flight.img", counts(rng, (1030, 20, 16))[1], wavelength=wavelengths)
    Path("flights").mkdir()
    for name in ("flight.img", "flight.hdr"):
        shutil.copy(name, "flights")
    clean, cube = noisy_landscape(rng, (64, 60, 16))
    np.save("scene.npy", clean)
    picture = cube[:, :, 0]
    arrays = {
        "cube": cube.clip(0, 1),
        "other_cube": cube[::-1],
        "image": picture,
        "picture": picture,
    }
    return arrays | {"clean_images": [clean[:, :, :2]], "gn": gn, "np": np}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_python_examples_run(page, at_hand, request):
    if 'device="cuda"' in "".join(blocks(page, "python")):
        request.getfixturevalue("emulated")
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), at_hand)


@pytest.mark.parametrize("line", [line for page in PAGES for line in commands(page)])
@pytest.mark.usefixtures("at_hand")
def test_commands_run(run, line):
    assert run(line)[0] == 0


def anchors(page):
    headings = re.findall(
        r"^#+ (.*)", re.sub(r"```.*?```", "", text_of(page), flags=re.DOTALL), re.MULTILINE
    )
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[2:] if f"(docs/{page.name})" not in text_of(PAGES[0])] == []


@pytest.mark.parametrize(
    "module", [gn, gn.io, gn.wavelets, gn.metrics, gn.simulate], ids=lambda module: module.__name__
)
def test_the_api_page_names_all_that_is_public(module):
    named = set(re.findall(r"`(\w+)", text_of(ROOT / "docs" / "api.md")))
    assert set(module.__all__) - named == set()
