"""Train the three priors that ship with EPLL: `python tools/train_priors.py`.

It needs the extra `priors`, and takes about three minutes on two cores. CREDITS.md, beside the
priors, credits the photographs. None is in Set12, nor shows one of its subjects.
"""

import argparse
from pathlib import Path

import numpy as np
import pywt
from matplotlib.cbook import get_sample_data
from PIL import Image
from skimage import data
from sklearn.datasets import load_sample_image

import gpunoise as gn

SEED = 0
FOLDER = Path(__file__).parent.parent / "gpunoise/methods/bandwise/epll/priors"


def photographs():
    """Each with its number of views. Whole scenes get many, and single textures few."""
    return [
        (data.astronaut(), 25),
        (data.stereo_motorcycle()[0], 25),
        (data.coffee(), 17),
        (pywt.data.ascent(), 17),
        (load_sample_image("china.jpg"), 12),
        (np.asarray(Image.open(get_sample_data("grace_hopper.jpg"))), 12),
        (data.chelsea(), 8),
        (data.rocket(), 8),
        (data.brick(), 8),
        (data.coins(), 4),
        (load_sample_image("flower.jpg"), 4),
        (data.gravel(), 3),
        (data.grass(), 3),
        (data.text(), 3),
    ]


def view(photograph, rng):
    """In grey: as it is, or smaller and perhaps turned, so that few pictures show many edges."""
    picture = Image.fromarray(photograph).convert("L").convert("F")
    if rng.random() < 0.35:
        return np.asarray(picture)
    zoom = 2 ** rng.uniform(-1.3, -0.2)
    size = int(zoom * picture.width), int(zoom * picture.height)
    if rng.random() < 0.5:
        # Turned at twice the size, so that interpolation does not blur it.
        doubled = picture.resize((2 * picture.width, 2 * picture.height), Image.LANCZOS)
        picture = doubled.rotate(rng.uniform(-45, 45), Image.BICUBIC, fillcolor=np.nan)
    return np.asarray(picture.resize(size, Image.LANCZOS))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=FOLDER, help="where to save the priors")
    folder, rng = parser.parse_args().folder, np.random.default_rng(SEED)
    views = [view(photograph, rng) for photograph, count in photographs() for _ in range(count)]
    for kind in ("gmm", "lmm", "ggmm"):
        prior = gn.fit_patch_prior(views, kind, seed=SEED)
        prior.save(folder / f"{kind}.npz")
        print(prior)


if __name__ == "__main__":
    main()
