"""Moving a whole model to a bench."""

import copy
import warnings
from collections.abc import Collection

from torch import nn
from torch.nn.modules.lazy import LazyModuleMixin

from labctl.bench import Bench
from labctl.bench.surrogate import FastModel
from labctl.torch.layers import OpticalConv2d, OpticalLinear, OpticalModule
from labctl.torch.link import BenchLink
from labctl_drivers.errors import Refusal

OPTICAL_CLASSES: dict[type[nn.Module], type[OpticalModule]] = {
    nn.Linear: OpticalLinear,
    nn.Conv2d: OpticalConv2d,
}
OTHER_PRODUCTS = (
    nn.Conv1d,
    nn.Conv3d,
    nn.ConvTranspose1d,
    nn.ConvTranspose2d,
    nn.ConvTranspose3d,
    nn.Bilinear,
    nn.RNNBase,
    nn.RNNCellBase,
    nn.MultiheadAttention,
)


def convert[ModuleT: nn.Module](
    model: ModuleT, bench: Bench | FastModel, *, exclude: Collection[str] = ()
) -> ModuleT:
    """Copy a model, with its `Linear` and `Conv2d` layers running on a bench.

    The copy has the same `state_dict`, and the original is left as it was. A warning names any other layer
    that multiplies by weights, since it stays on the host.

    Parameters
    ----------
    model : nn.Module
    bench : Bench or FastModel
    exclude : collection of str
        Layers or blocks to leave on the host, by their names in `model.named_modules()`.

    Returns
    -------
    nn.Module
    """
    BenchLink.to(bench)
    excluded = {exclude} if isinstance(exclude, str) else set(exclude)
    if unknown := excluded - {name for name, _ in model.named_modules(remove_duplicate=False)}:
        raise Refusal(f"the model has no layer named {', '.join(map(repr, sorted(unknown)))}")
    converted, on_host = copy.deepcopy(model), []
    skipped = {part for name in excluded for part in converted.get_submodule(name).modules()}
    for name, module in converted.named_modules():
        if module in skipped or isinstance(module, OpticalModule):
            continue
        if isinstance(module, LazyModuleMixin):
            raise Refusal(f"the layer {name!r} has no weights yet: send one batch through the model first")
        if optical := _optical_class(module):
            module.__class__ = optical  # which keeps its parameters, hooks and ties to other layers
        elif isinstance(module, (*OPTICAL_CLASSES, *OTHER_PRODUCTS)):
            on_host.append(f"{name} ({type(module).__name__})")
            if isinstance(module, nn.MultiheadAttention):  # it reads its Linear's weights, and never calls it
                skipped.update(module.modules())
        _leave_fused_path(module)
    if on_host:
        warnings.warn(f"these layers stay on the host: {', '.join(on_host)}", stacklevel=2)
    return use_bench(converted, bench)


def _optical_class(module: nn.Module) -> type[OpticalModule] | None:
    """A subclass, such as `weight_norm` makes, is converted too unless it has its own `forward`."""
    kind = type(module)
    for digital, optical in OPTICAL_CLASSES.items():
        if isinstance(module, digital) and kind.forward is digital.forward:
            return optical if kind is digital else type(f"Optical{kind.__name__}", (kind, optical), {})
    return None


def _leave_fused_path(module: nn.Module) -> None:
    """In evaluation, PyTorch's encoders would run one fused kernel and never call their `Linear` layers."""
    if isinstance(module, nn.TransformerEncoderLayer):
        module.activation_relu_or_gelu = 0
    elif isinstance(module, nn.TransformerEncoder):
        module.use_nested_tensor = False


def use_bench[ModuleT: nn.Module](model: ModuleT, bench: Bench | FastModel) -> ModuleT:
    """Run a model's optical layers on another bench or fast model from now on, and count frames from 0.

    The model is changed in place, so its optimiser carries on. It is also returned.
    """
    layers = [module for module in model.modules() if isinstance(module, OpticalModule)]
    if not layers:
        raise Refusal("the model has no layer that could run on a bench: labctl takes Linear and Conv2d")
    for layer in layers:
        layer.link = BenchLink.to(bench)
    return model


def count_frames(model: nn.Module) -> int:
    """The frames that a model's optical layers have taken since they were given their bench."""
    return sum(module.frames for module in model.modules() if isinstance(module, OpticalModule))
