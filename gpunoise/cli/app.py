"""The commands and their options. Heavy modules load inside a command, so --help is quick."""

import sys
import time
import warnings
from pathlib import Path
from typing import Annotated

import typer

import gpunoise

app = typer.Typer(
    help="Measure and remove noise in images and hyperspectral cubes.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

DEMO_PICTURE = Path("gpunoise-demo.png")

Source = Annotated[Path, typer.Argument(metavar="IN", help="A .npy, PNG or JPEG file.")]
Device = Annotated[str, typer.Option(help="cpu, cuda, or auto for the GPU if there is one.")]
METHOD_NAMES = "auto, bgmm-tucker, nmog-tucker, bm3d, epll-gmm, epll-lmm or epll-ggmm"
Method = Annotated[str, typer.Option(help=f"{METHOD_NAMES}.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an existing output file.")]
ChannelAxis = Annotated[int | None, typer.Option(help="The axis of the bands, if not the last.")]
NoData = Annotated[float | None, typer.Option(help="A value that marks missing data.")]


@app.command()
def demo(
    case: Annotated[str, typer.Option(help="The noise to add, such as gaussian.")] = "mixed",
    output: Annotated[Path, typer.Option(help="Where to save the picture.")] = DEMO_PICTURE,
    seed: Annotated[int, typer.Option(min=0, help="Fixes the noise that is drawn.")] = 0,
    method: Method = "auto",
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Denoise a real scene and save a picture."""
    from gpunoise.cli import demo, files, terminal

    overwrite = overwrite or output == DEMO_PICTURE
    files.check_figure(output, overwrite)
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
    files.save_figure(figure, output, overwrite)
    print(f"Saved:  {output}")


@app.command()
def denoise(
    source: Source,
    output: Annotated[Path, typer.Argument(metavar="OUT", help="The .npy file to write.")],
    method: Method = "auto",
    effort: Annotated[str | None, typer.Option(help="low, normal (the default) or high.")] = None,
    fill: Annotated[bool, typer.Option("--fill", help="Inpaint missing values.")] = False,
    sigma: Annotated[float | None, typer.Option(help="The noise level, if it is known.")] = None,
    noise: Annotated[Path | None, typer.Option(help="A noise model from fit-noise.")] = None,
    prior: Annotated[Path | None, typer.Option(help="For EPLL: a saved PatchPrior.")] = None,
    device: Device = "auto",
    channel_axis: ChannelAxis = None,
    nodata: NoData = None,
    overwrite: Overwrite = False,
) -> None:
    """Denoise a cube or a picture, and save it as .npy."""
    import numpy as np

    from gpunoise.cli import files, terminal

    cube = files.read_array(source)
    if output.suffix.lower() != ".npy":
        raise ValueError(f"Cannot write {output}: the output's name must end in .npy.")
    files.check_output(output, overwrite, source)
    model = None if noise is None else gpunoise.NoiseModel.load(noise)
    options: dict[str, object] = {
        "effort": effort,
        "fill": fill or None,
        "sigma": sigma,
        "noise": model,
    }
    options["prior"] = None if prior is None else gpunoise.PatchPrior.load(prior)
    given = {name: value for name, value in options.items() if value is not None}
    chosen = terminal.choose_device(device)
    started = time.perf_counter()
    with terminal.progress_bar() as progress:
        denoised = gpunoise.denoise(
            cube,
            method,
            channel_axis=channel_axis,
            nodata=nodata,
            device=chosen,
            progress=progress,
            **given,
        )
    with files.replacing(output, overwrite) as stream:
        np.save(stream, denoised)
    print(f"Saved:  {output}, {terminal.describe_shape(denoised.shape)} {denoised.dtype}")
    print(f"Time:   {time.perf_counter() - started:.2f} s")


@app.command()
def fit_noise(
    source: Source,
    output: Annotated[Path | None, typer.Argument(metavar="[OUT]", help="A .json file.")] = None,
    device: Device = "auto",
    channel_axis: ChannelAxis = None,
    nodata: NoData = None,
    overwrite: Overwrite = False,
) -> None:
    """Say what kinds of noise a scene has, and save the model for denoise --noise."""
    from gpunoise.cli import describe, files, terminal

    cube = files.read_array(source)
    if output is not None:
        files.check_output(output, overwrite, source)
    chosen = terminal.choose_device(device)
    with terminal.progress_bar() as progress:
        model = gpunoise.fit_noise(
            cube, channel_axis=channel_axis, nodata=nodata, device=chosen, progress=progress
        )
    print(describe.noise(model))
    if output is not None:
        with files.replacing(output, overwrite) as stream:
            stream.write(model.to_json().encode())
        print(f"Saved:  {output}")


@app.command()
def estimate(
    source: Source,
    method: Annotated[str, typer.Option(help="auto, em, mad or std.")] = "auto",
    peak: Annotated[
        float | None, typer.Option(help="For the PSNR. By default 255 for 8 bits, else the range.")
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
    plot: Annotated[
        Path | None, typer.Option(help="Save the fitted mixture, or sigma against band, here.")
    ] = None,
    device: Device = "auto",
    channel_axis: ChannelAxis = None,
    nodata: NoData = None,
    overwrite: Overwrite = False,
) -> None:
    """Print each band's noise level, blind PSNR and SNR."""
    from gpunoise.cli import files, levels, terminal

    image = files.read_array(source)
    if plot is not None:
        files.check_figure(plot, overwrite, source)
    chosen = terminal.choose_device(device, sys.stderr if json else sys.stdout)
    report = gpunoise.noise_report(
        image, method, peak=peak, channel_axis=channel_axis, nodata=nodata, device=chosen
    )
    print((levels.as_json if json else levels.as_table)(report, method))
    if plot is not None:
        mixture = None
        if len(report.sigma) == 1 and report.sigma[0] > 0:
            mixture = gpunoise.fit_wavelet_mixture(image.squeeze(), nodata=nodata, device=chosen)
        files.save_figure(levels.plot(report, mixture), plot, overwrite)


@app.command()
def compare(
    source: Annotated[Path, typer.Argument(metavar="CUBE", help="A clean cube or picture.")],
    case: Annotated[
        str, typer.Option(help="The noise to add, such as speckle or mixed.")
    ] = "gaussian",
    methods: Annotated[
        list[str] | None,
        typer.Option("--method", help=f"{METHOD_NAMES}. Repeat it for several. By default all."),
    ] = None,
    sigma: Annotated[
        float | None, typer.Option(help="Of the Gaussian noise, for bands scaled to [0, 1].")
    ] = None,
    speckle_variance: Annotated[float, typer.Option(help="Of the speckle's factor.")] = 0.1,
    seed: Annotated[int, typer.Option(min=0, help="Fixes the noise that is drawn.")] = 0,
    csv: Annotated[Path | None, typer.Option(help="Save the table here, as CSV.")] = None,
    figure: Annotated[
        Path | None, typer.Option(help="Save one band of each result, and PSNR against band, here.")
    ] = None,
    band: Annotated[int | None, typer.Option(help="The figure's band, counted from 0.")] = None,
    device: Device = "auto",
    channel_axis: ChannelAxis = None,
    nodata: NoData = None,
    overwrite: Overwrite = False,
) -> None:
    """Add noise to a clean cube, and score and time each method on it."""
    from gpunoise import api
    from gpunoise.cli import comparison, files, terminal
    from gpunoise.inputs import as_cube
    from gpunoise.noise.fill import without_fill

    names = [name.strip() for each in methods or api.METHODS for name in each.split(",")]
    for name in names:
        api.check_options(name, ())
    cube = without_fill(as_cube(files.read_array(source), channel_axis, nodata=nodata)).read()
    if csv is not None:
        files.check_output(csv, overwrite, source)
    if figure is not None:
        files.check_figure(figure, overwrite, source)
        if csv is not None and csv.resolve() == figure.resolve():
            raise ValueError(f"--csv and --figure both name {csv}. Give each its own file.")
    clean, noisy = gpunoise.simulate.noise_case(
        cube, case, seed=seed, sigma=sigma, speckle_variance=speckle_variance, channel_axis=2
    )
    shown, chosen = comparison.choose_band(clean, band), terminal.choose_device(device)
    scores = [comparison.score(comparison.NOISY, clean, noisy, shown)]
    print(f"Scene:  {terminal.describe_shape(clean.shape)}, with {case} noise\n")
    print(comparison.HEADER, scores[0].as_row(), sep="\n")
    for name in dict.fromkeys(names):
        with terminal.progress_bar() as progress:
            scores.append(comparison.run(name, clean, noisy, shown, chosen, progress))
        print(scores[-1].as_row(), flush=True)
    if csv is not None:
        with files.replacing(csv, overwrite) as stream:
            stream.write(comparison.as_csv(scores).encode())
        print(f"Saved:  {csv}")
    if figure is not None:
        files.save_figure(comparison.draw(clean, scores, shown), figure, overwrite)
        print(f"Saved:  {figure}")


@app.command()
def info(
    source: Annotated[
        Path | None, typer.Argument(metavar="[IN]", help="A file to describe.")
    ] = None,
    channel_axis: ChannelAxis = None,
    nodata: NoData = None,
) -> None:
    """Describe this installation, or the array in a file."""
    from gpunoise.cli import describe

    facts = (
        describe.installation() if source is None else describe.file(source, channel_axis, nodata)
    )
    for name, value in facts.items():
        print(f"{name + ':':<16}{value}")


def main() -> None:
    """Run a command. A user's mistake ends in one line and status 1, and Ctrl-C in status 130."""
    warnings.formatwarning = lambda message, *place, **named: f"Warning: {message}\n"
    try:
        app(prog_name="gpunoise")
    except (
        ValueError,
        TypeError,
        OSError,
        MemoryError,
        FloatingPointError,
        gpunoise.DeviceError,
    ) as error:
        message = str(error) or type(error).__name__
        for keyword in ("channel_axis", "nodata"):
            option = "--" + keyword.replace("_", "-")
            message = message.replace(f" {keyword}", f" {option}")
        sys.exit(f"Error: {message}")
