"""Networks and batches as named arrays, for files that hold no pickles."""

import hashlib
from collections.abc import Mapping, Sequence
from itertools import count, takewhile
from typing import Any

import numpy as np

from labctl.bench.engine import Job
from labctl.learning.network import Network
from labctl_drivers.arrays import Floats

Arrays = dict[str, Any]


def under(prefix: str, arrays: Mapping[str, Any]) -> Arrays:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def within(prefix: str, arrays: Mapping[str, Any]) -> Arrays:
    return {name.removeprefix(f"{prefix}."): arrays[name] for name in arrays if name.startswith(f"{prefix}.")}


def numbered(name: str, arrays: Sequence[Floats]) -> Arrays:
    return {f"{name}{number}": array for number, array in enumerate(arrays, 1)}


def _in_order(name: str, arrays: Mapping[str, Any]) -> list[Floats]:
    return [arrays[key] for key in takewhile(arrays.__contains__, (f"{name}{number}" for number in count(1)))]


def pack_network(network: Network) -> Arrays:
    return numbered("W", network.weights) | numbered("theta", network.biases)


def unpack_network(arrays: Mapping[str, Any]) -> Network:
    return Network(tuple(_in_order("W", arrays)), tuple(_in_order("theta", arrays)))


def pack_job(job: Job) -> Arrays:
    return pack_network(job.network) | numbered("a", job.activations) | numbered("s", job.sums)


def unpack_job(arrays: Mapping[str, Any]) -> Job:
    return Job(unpack_network(arrays), _in_order("a", arrays), _in_order("s", arrays))


def weights_sha256(network: Network) -> str:
    """Of W1, W2, … then theta1, theta2, …, as little-endian doubles in row order."""
    digest = hashlib.sha256()
    for array in pack_network(network).values():
        digest.update(np.ascontiguousarray(array, "<f8").tobytes())
    return digest.hexdigest()
