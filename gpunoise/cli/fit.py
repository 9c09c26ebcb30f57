"""The fit command."""

from pathlib import Path
from typing import Annotated

import typer

import gpunoise
from gpunoise.cli import options


def fit(
    source: options.Source,
    output: Annotated[Path, typer.Argument(metavar="MODEL", help="A .npz file.")],
    method: options.Method = "auto",
    effort: options.Effort = None,
    fill: options.Fill = False,
    repair: options.Repair = None,
    keep: options.Keep = None,
    sigma: options.Sigma = None,
    noise: options.Noise = None,
    prior: options.Prior = None,
    variable: options.Variable = None,
    channel_axis: options.ChannelAxis = None,
    nodata: options.NoData = None,
    window: options.Window = None,
    bands: options.Bands = None,
    wavelengths: options.Wavelengths = None,
    overwrite: options.Overwrite = False,
    device: options.Device = "auto",
    max_memory: options.MaxMemory = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Learn from one scene, and save the model for denoise --model on others of the same sensor."""
    from gpunoise.cli import describe, terminal
    from gpunoise.cli.failures import printable
    from gpunoise.cli.selection import Selection
    from gpunoise.cli.settings import Settings
    from gpunoise.outputs import check_output

    if output.suffix.lower() != ".npz":
        raise ValueError(f"A model is saved as NumPy arrays. End {output} in .npz.")
    settings = Settings.of(
        Selection(variable, channel_axis, nodata, window, bands, wavelengths),
        method,
        {"effort": effort, "fill": fill or None, "repair": repair, "sigma": sigma},
        noise=noise,
        prior=prior,
        keep=keep,
        max_memory=max_memory,
        scheduler=scheduler,
        device=device,
        overwrite=overwrite,
    )
    settings.check()
    scene = settings.selection.read(source)
    check_output(output, overwrite, [*scene.files, *settings.files])
    settings = settings.for_scene(scene).on_chosen_device()
    with terminal.progress_bar() as progress:
        model = gpunoise.fit(
            scene, method, progress=progress, **settings.where, **settings.keywords
        )
    print(describe.noise(model.noise))
    model.save(output, overwrite)
    print(f"Saved:  {printable(str(output))}")
