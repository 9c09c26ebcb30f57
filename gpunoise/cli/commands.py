"""The commands that measure and describe, and the demo."""

import sys
import time
from pathlib import Path
from typing import Annotated

import typer

import gpunoise
from gpunoise.cli import options

DEMO_PICTURE = Path("gpunoise-demo.png")


def demo(
    case: Annotated[str, typer.Option(help="The noise to add, such as gaussian.")] = "mixed",
    output: Annotated[Path, typer.Option(help="Where to save the picture.")] = DEMO_PICTURE,
    seed: Annotated[int, typer.Option(min=0, help="Fixes the noise that is drawn.")] = 0,
    method: options.Method = "auto",
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
) -> None:
    """Denoise a real scene and save a picture."""
    from gpunoise.cli import demo, figures, terminal

    overwrite = overwrite or output == DEMO_PICTURE
    figures.check_figure(output, overwrite)
    chosen = terminal.choose_device(device)
    recorded = demo.indian_pines()
    clean, noisy = gpunoise.simulate.noise_case(recorded, case, seed=seed)
    print(f"Scene:  Indian Pines, {terminal.describe_shape(clean.shape)}, with {case} noise")
    started = time.perf_counter()
    with terminal.progress_bar() as progress:
        denoised = gpunoise.denoise(noisy, method, device=chosen, progress=progress)
    seconds = time.perf_counter() - started
    before, after = (gpunoise.metrics.band_psnr(clean, cube) for cube in (noisy, denoised))
    print(f"PSNR:   {before.mean():.2f} dB before, {after.mean():.2f} dB after")
    print(f"Time:   {seconds:.2f} s")
    with terminal.progress_bar() as progress:
        restored = gpunoise.denoise(recorded, method, device=chosen, progress=progress)
    figure = demo.draw(recorded, restored, clean, noisy, denoised, (before.mean(), after.mean()))
    figures.save_figure(figure, output, overwrite)
    print(f"Saved:  {output}")


def fit_noise(
    source: options.Source,
    output: Annotated[Path | None, typer.Argument(metavar="[OUT]", help="A .json file.")] = None,
    variable: options.Variable = None,
    channel_axis: options.ChannelAxis = None,
    nodata: options.NoData = None,
    window: options.Window = None,
    bands: options.Bands = None,
    wavelengths: options.Wavelengths = None,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
) -> None:
    """Say what kinds of noise a scene has, and save the model for denoise --noise."""
    from gpunoise.cli import describe, terminal
    from gpunoise.cli.selection import Selection
    from gpunoise.outputs import check_output

    scene = Selection(variable, channel_axis, nodata, window, bands, wavelengths).read(source)
    if output is not None:
        check_output(output, overwrite, scene.files)
    chosen = terminal.choose_device(device)
    with terminal.progress_bar() as progress:
        model = gpunoise.fit_noise(scene, device=chosen, progress=progress)
    print(describe.noise(model))
    if output is not None:
        model.save(output, overwrite)
        print(f"Saved:  {output}")


def estimate(
    source: options.Source,
    method: Annotated[str, typer.Option(metavar="NAME", help="auto, em, mad or std.")] = "auto",
    peak: Annotated[
        float | None, typer.Option(help="For the PSNR. By default 255 for 8 bits, else the range.")
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
    plot: Annotated[
        Path | None, typer.Option(help="Save the fitted mixture, or sigma against band, here.")
    ] = None,
    variable: options.Variable = None,
    channel_axis: options.ChannelAxis = None,
    nodata: options.NoData = None,
    window: options.Window = None,
    bands: options.Bands = None,
    wavelengths: options.Wavelengths = None,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
) -> None:
    """Print each band's noise level, blind PSNR and SNR."""
    from gpunoise.cli import figures, levels, terminal
    from gpunoise.cli.selection import Selection

    scene = Selection(variable, channel_axis, nodata, window, bands, wavelengths).read(source)
    if plot is not None:
        figures.check_figure(plot, overwrite, scene.files)
    chosen = terminal.choose_device(device, sys.stderr if json else sys.stdout)
    report = gpunoise.noise_report(scene, method, peak=peak, device=chosen)
    print((levels.as_json if json else levels.as_table)(report, method, scene))
    if report.fill_pixels:
        print(f"Left out: {report.fill_pixels:,} pixels of undeclared fill.", file=sys.stderr)
    if plot is not None:
        mixture = None
        if len(report.sigma) == 1 and report.sigma[0] > 0:
            picture, missing = scene.data[:, :, 0], scene.missing[:, :, 0]
            mixture = gpunoise.fit_wavelet_mixture(picture, missing=missing, device=chosen)
        figures.save_figure(levels.plot(report, mixture, scene), plot, overwrite)


def info(
    source: Annotated[
        Path | None, typer.Argument(metavar="[IN]", help=f"{options.FORMATS}.")
    ] = None,
    variable: options.Variable = None,
    channel_axis: options.ChannelAxis = None,
    nodata: options.NoData = None,
) -> None:
    """Describe this installation, or the scene in a file."""
    from gpunoise.cli import describe
    from gpunoise.cli.failures import printable
    from gpunoise.cli.selection import Selection

    if source is None:
        facts = describe.installation()
    else:
        scene = Selection(variable, channel_axis, nodata).read(source)
        facts = {"File": str(source)} | describe.scene(scene)
    for name, value in facts.items():
        print(f"{name + ':':<16}{printable(value)}")
