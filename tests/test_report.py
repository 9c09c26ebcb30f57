import base64
import io
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import gpunoise as gn
from tests.files import counts, listed, rich_fields, save_envi
from tests.streaming import force_tiles

MARKUP = "</td></title><script>document.title='x'</script><img src=//a onerror=alert(1)>&\"$^$"


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text, self.pictures, self.names = [], "", [], []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        if tag == "img":
            self.names.append(dict(attributes)["alt"])
            kind, content = re.fullmatch("data:(.+);base64,(.+)", dict(attributes)["src"]).groups()
            self.pictures.append((kind, base64.b64decode(content)))

    def handle_data(self, data):
        self.text += data

    def picture(self, name):
        """The last whose name begins so, as (rows, cols, 3) colours."""
        at = [each.startswith(name) for each in self.names][::-1].index(True)
        return np.asarray(Image.open(io.BytesIO(self.pictures[~at][1])).convert("RGB"), float)


@pytest.fixture
def report(run):
    def report(cube, options="", **fields):
        save_envi("in.img", cube, **fields)
        assert run(f"denoise in.hdr out.hdr --report r.html --device cpu {options}")[0] == 0
        return Page(Path("r.html").read_text("utf-8"))

    return report


def test_the_page_shows_the_run(report, rng):
    noisy = counts(rng)[1]
    noisy[:4], noisy[4:, 9, 7] = -9999, 0
    page = report(noisy, **rich_fields(20) | {"data_gain_values": listed([0.5] * 20)})
    assert "dead lines in 1 of 20 bands" in page.text
    assert float(re.search(r"Median σ \(after gains\)\s*([\d.]+)", page.text)[1]) == pytest.approx(
        60, rel=0.1
    )
    views = [np.asarray(Image.open(io.BytesIO(v)), float) for k, v in page.pictures if "png" in k]
    charts = [ElementTree.fromstring(svg) for kind, svg in page.pictures if "svg" in kind]
    assert len(views) > 8
    assert len(charts) == 9
    assert re.search(r"Dead lines\s+36\s", page.text)
    before, after, removed = views[:3]
    assert (before[..., 3] == 0).sum() == 4 * 36
    change = (before - after)[4:, :, :3].ravel()
    assert np.corrcoef(change, removed[4:, :, :3].ravel())[0, 1] > 0.9


def test_the_verdict_tells_the_gain_and_passes_plain_noise(report, rng):
    clean, noisy = counts(rng)
    page = report(noisy, "--std std.npy --dtype float32")
    assert page.text.index("The noise had a σ of") < page.text.index("What was detected")
    assert "passes for noise in all 20 bands" in page.text
    told, error = float(re.search(r"a gain of ([\d.]+) dB", page.text)[1]), np.load("std.npy")
    assert told == pytest.approx(
        10 * np.log10(120**2 / np.median((error**2).mean((0, 1)))), abs=0.5
    )
    result = np.asarray(gn.io.read("out.hdr").data)
    assert told == pytest.approx(20 * np.log10(120 / (result - clean).std()), abs=3)
    assert "No value was replaced" in page.text


def test_the_verdict_fails_a_result_that_lost_the_scene(report, rng):
    page = report(counts(rng, (40, 36, 4))[1], "--method bm3d --sigma 1500")
    assert "does not pass for noise in 4 of 4 bands" in page.text
    assert "gives no error bars" in page.text


def test_a_band_of_nearly_pure_noise_is_not_saturated(report, rng):
    noisy = counts(rng)[1]
    noisy[:, :, 4:8] = noisy[:, :, 4:8] // 100 + rng.normal(3000, 300, (40, 36, 4))
    page = report(noisy)
    assert re.search(r"Band [4-7], rows", page.text)
    for name in ("Before", "Removed, contrast"):
        assert np.isin(page.picture(name), (0, 255)).mean() < 0.03
    assert page.picture("After").std() < page.picture("Before").std() / 3


def test_the_maps_show_where_faults_were_in_any_tiling(report, rng, monkeypatch):
    noisy = counts(rng, (60, 50, 20))[1]
    noisy[33, 7, 5] += 9000
    whole = report(noisy)
    force_tiles(monkeypatch)
    tiled = report(noisy, "--overwrite")
    assert "tiles" in tiled.text
    for page in (whole, tiled):
        energy, repaired = page.picture("Removed energy"), page.picture("Share of each pixel")
        redness = energy[..., 0] - energy[..., 2]
        assert redness[33, 7] < 50
        assert np.argwhere(repaired[..., 2] < 200).tolist() == [[33, 7]]
    unrepaired = report(noisy, "--overwrite --method nmog-tucker").picture("Removed energy")
    assert unrepaired[33, 7, 0] - unrepaired[33, 7, 2] > 50
    assert abs(whole.picture("Component 0") - tiled.picture("Component 0")).mean() < 2


def test_header_text_stays_text(report, rng):
    texts = {"description": MARKUP, "wavelength_units": MARKUP, "<b>key": 1, "map_info": MARKUP}
    texts |= dict.fromkeys(("band_names", "band_units"), listed([MARKUP] * 20))
    page = report(counts(rng)[1], **rich_fields(20) | texts)
    assert page.text.count(MARKUP) == 24
    assert not {"script", "b", "a", "link"} & set(page.tags)
    assert page.tags.count("img") == len(page.pictures) >= 18
    if browser := shutil.which("chromium") or shutil.which("google-chrome"):
        flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync"
        flags += " --disable-background-networking --disable-component-update --dump-dom"
        flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
        profile, address = (
            f"--user-data-dir={Path('profile').absolute()}",
            Path("r.html").absolute(),
        )
        command = [browser, *flags.split(), profile, address.as_uri()]
        shown = subprocess.run(command, capture_output=True, timeout=60, check=True).stdout.decode()
        assert "<title>in.hdr: noise report</title>" in shown
        assert Page(shown).text.count(MARKUP) == 24


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((30, 30, 1), ""),
        ((1, 69, 20), ""),
        ((90, 20, 20), ""),
        ((2, 2, 5), ""),
        ((24, 24, 2), "--method nmog-tucker"),
    ],
)
def test_any_scene_gets_a_page(report, rng, shape, options):
    page = report(counts(rng, shape)[1], options)
    assert " × ".join(map(str, shape)) in page.text
    assert "nan" not in page.text.lower().replace("nanometers", "")
