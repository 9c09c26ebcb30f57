"""How often the default method harms a random scene: the property test, on many more draws."""

from collections import Counter
from functools import cache

from tests.harm import NOISES, SCENES, draw, harm_done, kinds_of


@cache
def _harm(context, seed):
    """The draw's name, and what was harmed. Both tables read it, so it is worked out once."""
    name, clean, noisy = draw(seed)
    return name, harm_done(clean, noisy, context.denoised(noisy))


def failing_draws(context):
    """Each draw in which a band's error grew or its mean strayed."""
    for seed in context.harm_seeds:
        name, harm = _harm(context, seed)
        if harm:
            yield {"Seed": seed, "Draw": name, "Harm": "; ".join(harm)}


def failures_by_kind(context):
    """Draws that fail, of those made, for each scene and noise."""
    made = Counter(map(kinds_of, context.harm_seeds))
    failed = Counter(kinds_of(seed) for seed in context.harm_seeds if _harm(context, seed)[1])

    def tally(scenes, noises):
        kinds = [(scene, noise) for scene in scenes for noise in noises]
        return f"{sum(failed[kind] for kind in kinds)} of {sum(made[kind] for kind in kinds)}"

    def each_and_all(names):
        return {name: [name] for name in names} | {"All": names}

    for label, scenes in each_and_all(SCENES).items():
        columns = each_and_all(NOISES).items()
        yield {"Scene": label} | {column: tally(scenes, noises) for column, noises in columns}


TABLES = (failing_draws, failures_by_kind)
