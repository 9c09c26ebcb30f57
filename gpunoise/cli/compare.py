"""The compare command."""

from pathlib import Path
from typing import Annotated

import typer

import gpunoise
from gpunoise.cli import options
from gpunoise.methods import METHODS, method_class


def compare(
    source: Annotated[
        Path, typer.Argument(metavar="CUBE", help=f"A clean cube or picture: {options.FORMATS}.")
    ],
    case: Annotated[
        str, typer.Option(help="The noise to add, such as mixed, poisson or camera.")
    ] = "gaussian",
    methods: Annotated[
        list[str] | None,
        typer.Option(
            "--method", help=f"{options.METHOD_NAMES}. Repeat it for several. By default all."
        ),
    ] = None,
    sigma: Annotated[
        float | None, typer.Option(help="Of the Gaussian noise, for bands scaled to [0, 1].")
    ] = None,
    speckle_variance: Annotated[float, typer.Option(help="Of the speckle's factor.")] = 0.1,
    photons: Annotated[
        float, typer.Option(help="For poisson: the mean count at a band's brightest value.")
    ] = 30,
    seed: Annotated[int, typer.Option(min=0, help="Fixes the noise that is drawn.")] = 0,
    csv: Annotated[Path | None, typer.Option(help="Save the table here, as CSV.")] = None,
    figure: Annotated[
        Path | None, typer.Option(help="Save one band of each result, and PSNR against band, here.")
    ] = None,
    band: Annotated[int | None, typer.Option(help="The figure's band, counted from 0.")] = None,
    variable: options.Variable = None,
    channel_axis: options.ChannelAxis = None,
    nodata: options.NoData = None,
    window: options.Window = None,
    bands: options.Bands = None,
    wavelengths: options.Wavelengths = None,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
) -> None:
    """Add noise to a clean cube, and score and time each method on it."""
    from gpunoise.cli import comparison, figures, terminal
    from gpunoise.cli.selection import Selection
    from gpunoise.outputs import check_output, replacing

    names = [name.strip() for each in methods or METHODS for name in each.split(",")]
    for name in names:
        method_class(name)
    scene = Selection(variable, channel_axis, nodata, window, bands, wavelengths).read(source)
    if csv is not None:
        check_output(csv, overwrite, scene.files)
    if figure is not None:
        figures.check_figure(figure, overwrite, scene.files)
        if csv is not None and csv.resolve() == figure.resolve():
            raise ValueError(f"--csv and --figure both name {csv}. Give each its own file.")
    cube, numbers = comparison.measurements(scene), scene.band_numbers
    clean, noisy = gpunoise.simulate.noise_case(
        cube,
        case,
        seed=seed,
        sigma=sigma,
        speckle_variance=speckle_variance,
        photons=photons,
        channel_axis=2,
    )
    shown, chosen = comparison.choose_band(clean, band, numbers), terminal.choose_device(device)
    scores = [comparison.score(comparison.NOISY, clean, noisy, shown)]
    print(f"Scene:  {terminal.describe_shape(clean.shape)}, with {case} noise\n")
    print(comparison.HEADER, scores[0].as_row(), sep="\n")
    for name in dict.fromkeys(names):
        with terminal.progress_bar() as progress:
            scores.append(comparison.run(name, clean, noisy, shown, chosen, progress))
        print(scores[-1].as_row(), flush=True)
    if csv is not None:
        with replacing(csv, overwrite) as stand_in:
            stand_in.write_bytes(comparison.as_csv(scores).encode())
        print(f"Saved:  {csv}")
    if figure is not None:
        figures.save_figure(comparison.draw(clean, scores, shown, numbers), figure, overwrite)
        print(f"Saved:  {figure}")
