"""Arrays that are as strict as CuPy's: no implicit trip to the host, no mixing with host arrays.

Every function, method and keyword in use is looked up in the real CuPy, where that is installed.
"""

import collections
import functools
import inspect
import operator
import re
import threading
from types import SimpleNamespace

import numpy as np

try:
    import cupy as real_cupy
except ImportError:
    real_cupy = None
else:
    real_cupy.random.Generator  # noqa: B018 (loads lazily, which must precede the stand-in)

traffic = collections.Counter()
"""How often the host has waited for the device ("waits"), sent it data ("uploads") or started work
on it ("launches"): a kernel of ours, or a call of CuPy's that gives more than a view."""
pinned = set()
"""The sizes of the host buffers that uploads have pinned."""


class _Current(threading.local):
    id = 0


current_device = _Current()

_WAITING = {"flatnonzero", "nonzero", "unique", "item", "tolist"}
_UFUNC_KEYWORDS = {"out", "dtype", "casting"}


def unwrap(value):
    if isinstance(value, Array):
        return value._values
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, list | tuple):
        return type(value)(map(unwrap, value))
    return value


def wrap(value):
    if isinstance(value, np.ndarray | np.generic):
        return Array(np.asarray(value))
    if isinstance(value, list | tuple):
        return [*map(wrap, value)] if isinstance(value, list) else tuple(map(wrap, value))
    return value


def count_launch(operands):
    """Work on the current device, which reaches only its own arrays."""
    traffic["launches"] += 1
    for array in operands:
        if array.device.id != current_device.id:
            raise ValueError("The device where the array resides is not the current device.")


def _arrays_in(value):
    if isinstance(value, list | tuple):
        return [array for entry in value for array in _arrays_in(entry)]
    return [value] if isinstance(value, Array) else []


def _outcome(result, operands, in_place=False):
    """`result` as arrays. A view stays on its owner's device, and anything else took a launch."""
    operands = _arrays_in(operands)
    if isinstance(result, np.ndarray) and operands and not in_place:
        owner = operands[0]
        if not result.size or np.may_share_memory(result, owner._values):
            return Array(result, owner.device.id)
    if in_place or result is None or _arrays_in(wrap(result)):
        count_launch(operands)
    return wrap(result)


@functools.cache
def check_call(path, keywords):
    """Fail unless `cupy.<path>` exists and takes `keywords`."""
    if real_cupy is None:
        return
    function = operator.attrgetter(path)(real_cupy)
    if isinstance(function, real_cupy.ufunc):
        known = _UFUNC_KEYWORDS
    else:
        try:
            known = set(inspect.signature(function).parameters)
        except (TypeError, ValueError):  # compiled: the signature opens the docstring
            known = set(re.findall(r"\w+", (function.__doc__ or "").strip().split("\n")[0]))
    unknown = set(keywords) - known
    assert not unknown, f"cupy.{path} does not take {unknown}."


def on_device(path, function, *owner):
    """`function` from NumPy, as `cupy.<path>`. A method has the array that is its `owner`."""

    def call(*arguments, **keywords):
        check_call(path, tuple(keywords))
        traffic["waits"] += path.split(".")[-1] in _WAITING
        named = {name: unwrap(value) for name, value in keywords.items()}
        with np.errstate(all="ignore"):
            result = function(*unwrap(arguments), **named)
        return _outcome(result, [*owner, *arguments, *keywords.values()], "out" in keywords)

    return call


def _index(key):
    parts = key if isinstance(key, tuple) else (key,)
    traffic["waits"] += any(isinstance(part, Array) and part.dtype == bool for part in parts)
    return unwrap(key)


class Array:
    __array_ufunc__ = None  # NumPy's operators defer to ours, which refuse host arrays
    __hash__ = None

    def __init__(self, values, device=None):
        assert values.dtype.isnative, "CuPy has no byte-swapped types."
        self._values = values
        self.device = SimpleNamespace(id=current_device.id if device is None else device)

    def __array__(self, *arguments, **keywords):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use .get().")

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(self._values, name)
        if callable(value):
            return on_device(f"ndarray.{name}", value, self)
        assert real_cupy is None or hasattr(real_cupy.ndarray, name)
        return Array(value, self.device.id) if isinstance(value, np.ndarray) else value

    def get(self):
        traffic["waits"] += 1
        return self._values.copy()

    def set(self, values):
        check_call("ndarray.set", ())
        assert self._values.flags.c_contiguous, "Cannot set to a non-contiguous array."
        assert (values.shape, values.dtype) == (self.shape, self.dtype)
        traffic["uploads"] += 1
        self._values[...] = values

    def __getitem__(self, key):
        result = self._values[_index(key)]
        if isinstance(result, np.generic) and not _arrays_in(key):  # in CuPy, a view
            return Array(np.asarray(result), self.device.id)
        return _outcome(result, [self, key])

    def __setitem__(self, key, value):
        count_launch(_arrays_in([self, key, value]))
        self._values[_index(key)] = unwrap(value)

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[index] for index in range(len(self)))

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __repr__(self):
        return f"emulated {self._values!r}"


def _define_operator(name):
    def method(self, *others):
        with np.errstate(all="ignore"):
            result = getattr(self._values, name)(*unwrap(others))
        return _outcome(result, [self, *others], in_place=True)

    setattr(Array, name, method)


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or"):
    for _prefix in ("", "r", "i"):
        _define_operator(f"__{_prefix}{_name}__")
for _name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert"):
    _define_operator(f"__{_name}__")
