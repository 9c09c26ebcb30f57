"""Every public function and command, beside its fastest peer and the hardware's floor."""

from bench.overview.commands import commands, start_up
from bench.overview.functions import functions, summary

TABLES = (functions, summary, commands, start_up)
