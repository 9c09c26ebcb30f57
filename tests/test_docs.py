"""The manual's examples run, its links lead somewhere, and it names all that is public."""

import dataclasses
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import gpunoise as gn
from gpunoise.methods import METHODS, method_class
from gpunoise.methods.coverage import Coverage
from tests.files import counts, listed, save_envi
from tests.scenes import noisy_landscape

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def text_of(page):
    return page.read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text_of(page), re.MULTILINE | re.DOTALL)


def commands(page):
    """Each as a list of its own, but for those that need a model, which follow the one before."""
    runs = []
    for line in (line.split("#")[0] for block in blocks(page, "sh") for line in block.splitlines()):
        if line.startswith("gpunoise "):
            runs += [[]] * ("--model" not in line)
            runs[-1].append(line.removeprefix("gpunoise "))
    return runs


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
    arrays |= {
        "labels": (clean[:, :, :3].argmax(axis=2) + 1) * (rng.random((64, 60)) < 0.05),
        "signature": clean[9, 9] * np.linspace(1.2, 0.8, 16),
        "raw": rng.poisson(2000 * clean) + 100,
        "white": rng.poisson(2000, (20, 60, 16)) + 100,
        "dark": rng.normal(100, 3, (20, 60, 16)),
        "counts": rng.poisson(3 * clean),
        "camera": np.split(cube, 16),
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


@pytest.mark.parametrize("lines", [lines for page in PAGES for lines in commands(page)], ids=str)
@pytest.mark.usefixtures("at_hand")
def test_commands_run(run, lines):
    for line in lines:
        assert run(line)[0] == 0, line


def test_the_page_on_models_lists_every_stored_array():
    named = set(re.findall(r"`(\w+)`", text_of(ROOT / "docs" / "models.md")))
    kinds = [Coverage, *(method_class(name).model_type for name in METHODS)]
    assert {f.name for kind in kinds for f in dataclasses.fields(kind) if f.metadata} <= named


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
