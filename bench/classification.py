"""Whether denoising helps a classifier that has few labels. It needs scikit-learn."""

import numpy as np
from scipy.ndimage import gaussian_filter
from tensorly.datasets import load_indian_pines

import gpunoise as gn
from bench import peers
from gpunoise.backend.arrays import to_host

LABELS, DRAWS = 20, 10
RANKS = (10, 20, 30)


def training_pixels(classes, seed):
    """`LABELS` of each class, or half of one that has fewer than twice as many."""
    rng = np.random.default_rng(seed)
    members = (np.flatnonzero(classes == each) for each in np.unique(classes))
    return np.concatenate([rng.permutation(of)[: min(LABELS, len(of) // 2)] for of in members])


def accuracy(features, classes, training):
    """On all other pixels, of an RBF SVM that is tuned on the `training` pixels alone."""
    from sklearn.model_selection import GridSearchCV
    from sklearn.svm import SVC

    grid = {"C": [10, 100, 1000, 10000], "gamma": 4.0 ** np.arange(-3, 2) / features.shape[1]}
    svm = GridSearchCV(SVC(), grid, cv=4).fit(features[training], classes[training])
    return svm.score(np.delete(features, training, axis=0), np.delete(classes, training))


def mnf_components(cube, rank):
    import spectral

    cube = cube.astype(float)
    transform = spectral.mnf(spectral.calc_stats(cube), spectral.noise_from_diffs(cube))
    return transform.reduce(cube, num=rank).real


def inputs(cube, xp):
    yield "Raw", cube
    with_rank = peers.mnf(cube)
    for rank in RANKS:
        yield f"MNF, rank {rank}", with_rank(rank)
    for rank in RANKS:
        yield f"MNF, first {rank} components", mnf_components(cube, rank)
    model = gn.fit(given := xp.asarray(cube))
    yield "gpunoise", to_host(model.apply(given))
    components = to_host(model.components(given))
    for rank in RANKS:
        yield f"gpunoise, first {rank} components", components[:, :, :rank]
    # The fields are large and uniform, so this shows how much any smoothing gains on this scene.
    yield "Raw, blurred by 1 pixel", gaussian_filter(cube, (1, 1, 0))


def indian_pines_classes(context):
    """Overall accuracy on Indian Pines with 20 labels a class, over the same ten draws of them."""
    dataset = load_indian_pines()
    cube, truth = np.asarray(dataset.tensor, np.float32), np.asarray(dataset.ticks[0])
    classes = truth[truth > 0]
    draws = [training_pixels(classes, seed) for seed in range(DRAWS)]
    for name, values in inputs(cube, context.xp):
        features = ((values - values.mean(axis=(0, 1))) / values.std(axis=(0, 1)))[truth > 0]
        scores = [accuracy(features, classes, training) for training in draws]
        yield {
            "Input": name,
            "Features": features.shape[1],
            "Accuracy, %": 100 * float(np.mean(scores)),
            "Deviation over draws": 100 * float(np.std(scores, ddof=1)),
        }


TABLES = (indian_pines_classes,)
