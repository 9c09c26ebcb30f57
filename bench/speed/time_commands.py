"""The commands, and the first call, each in a new process."""

import numpy as np
import pytest

import gpunoise as gn
from bench.speed.inputs import on
from bench.speed.process import COMMAND, in_new_process

PLAIN_COMMANDS = {"help": "--help", "denoise_help": "denoise --help", "demo": "demo --device {}"}
FILE_COMMANDS = {
    "info": "info in.hdr",
    "estimate": "estimate in.hdr --device {}",
    "fit-noise": "fit-noise in.hdr --device {}",
    "denoise": "denoise in.hdr out.hdr --overwrite --device {}",
    "report": "denoise in.hdr out.hdr --overwrite --report out.html --device {}",
    "compare": "compare in.hdr --method auto,bm3d --device {}",
}
FIRST_CALLS = {
    "import": "",
    **{name: f"gn.denoise(x, {name!r})" for name in ("auto", "bgmm-tucker", "bm3d", "epll-ggmm")},
    "auto_colour": "gn.denoise(x[:, :, :3])",
    "estimate_sigma": "gn.estimate_sigma(x[:, :, 0])",
    "wavelets": "gn.wavelets.idwt2(gn.wavelets.dwt2(x, 'db2'), 'db2')",
}


@pytest.mark.lineup(variants=())
@pytest.mark.parametrize("command", PLAIN_COMMANDS)
def time_plain_commands(race, context, tmp_path, command):
    """The commands that read no file."""
    arguments = PLAIN_COMMANDS[command].format(context.device).split()
    race(in_new_process(race, COMMAND, arguments, tmp_path))


@pytest.mark.lineup(variants=())
@pytest.mark.parametrize("command", FILE_COMMANDS)
@on("small", "usual", "tenfold")
def time_file_commands(race, context, given, tmp_path, command):
    """The commands on ENVI files."""
    gn.io.write(tmp_path / "in.hdr", given.noisy)
    arguments = FILE_COMMANDS[command].format(context.device).split()
    race(in_new_process(race, COMMAND, arguments, tmp_path), once=given.is_large)


@pytest.mark.lineup(peers=["uncompiled"], variants=())
@pytest.mark.parametrize("call", FIRST_CALLS)
def time_start_up(race, inputs, tmp_path, call):
    """One call on a small cube on the CPU: with compiled code cached, and with an empty cache."""
    np.save(tmp_path / "in.npy", gn.simulate.noise_case(inputs("small").clean, "mixed", seed=0)[1])
    code = f"import numpy, gpunoise as gn\nx = numpy.load('in.npy')\n{FIRST_CALLS[call]}"
    cache = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")} if race.is_peer else {}
    race(in_new_process(race, code, [], tmp_path, **cache), once=race.is_peer)
