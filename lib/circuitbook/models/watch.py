"""Notice what a user does to their own modules after loading, which the plain weights would not follow.

Most weights share the user's memory, so an edit in place simply takes effect. The rest were copied into
another layout or format. An edit through `.data` leaves no trace but the numbers, so those get a checksum.
"""

import math
import weakref
from typing import Any

import torch
from torch import Tensor

from circuitbook.errors import InputError, warn
from circuitbook.models.layers import Weights, map_tensors

INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}  # by size in bytes
SAMPLED_BYTES = 2**26  # of a model that was copied whole, where a missed edit cannot mix old and new
TABLES = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
LIBRARIES = ("transformers.", "transformer_lens.", "accelerate.")  # whose own hooks are no user's


class Watch:
    """The modules that a user holds of one model."""

    def __init__(self) -> None:
        self._snapshots: list[_Snapshot] = []

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Watch, ()  # a copy of a model shares no memory with them

    def add(self, module: Any, weights: Weights, bridge: Any = None) -> None:
        self._snapshots.append(_Snapshot(module, weights, bridge))

    def check(self, name: str) -> None:
        hooked, checksums = [], dict[tuple, Tensor]()
        for snapshot in self._snapshots:
            if (module := snapshot.module()) is None:
                continue
            bridge, parts = snapshot.bridge, dict(module.named_modules())
            if _is_processed(bridge) and not snapshot.was_processed:
                warn(
                    f"Compatibility mode gave the bridge of {name} weights of its own. This job uses the "
                    "weights as they were loaded, and ignores any edit to the bridge's."
                )
            elif changed := snapshot.first_change(parts, checksums):
                source = "your transformers model" if bridge is None else "model.bridge"
                raise InputError(
                    f"{name} was changed after it was loaded, at {_plain(changed)}. Load it again: pass "
                    f"{source} to cb.load_model."
                )
            every = [*parts.items(), *([] if bridge is None else [("", bridge)])]
            hooked += [_hook_name(path, part) for path, part in every if users_hooks(part)]
        if hooked:
            more = f" and {len(hooked) - 1} more" if len(hooked) > 1 else ""
            warn(
                f"The hook on {hooked[0]}{more} is ignored: Circuitbook runs {name} from its weights alone. "
                "Remove your hooks, or make the change in the weights and load the model again."
            )


class _Snapshot:
    def __init__(self, module: Any, weights: Weights, bridge: Any) -> None:
        self.bridge, self.was_processed = bridge, _is_processed(bridge)
        ours: set[tuple[int, int]] = set()
        map_tensors(lambda tensor: ours.add(_place(tensor)), weights)
        tensors = _tensors(parts := dict(module.named_modules()))
        self.layout = _layout(parts, tensors)
        fused = [each for each in tensors.values() if each.is_contiguous() and _place(each) not in ours]
        self.shared = {path: each.detach() for path, each in tensors.items() if _place(each) in ours}
        # Edits to shared memory outlast the module. One that we copied whole may be freed.
        self.module, self._kept = weakref.ref(module), module if self.shared else None
        self.step = 1 if self.shared else math.ceil(sum(t.nbytes for t in tensors.values()) / SAMPLED_BYTES)
        # A bridge's q, k and v can be views of a fused weight, whose checksum covers them.
        self.shared |= {
            path: each.detach()
            for path, each in tensors.items()
            if not each.is_contiguous() and any(_begins_in(each, whole) for whole in fused)
        }
        self.copied = {
            path: self._checksum(each) for path, each in tensors.items() if path not in self.shared
        }

    def first_change(self, parts: dict[str, Any], checksums: dict[tuple, Tensor]) -> str | None:
        """`checksums` spares reading the same memory for a model and for its bridge."""
        if (layout := _layout(parts, tensors := _tensors(parts))) != self.layout:
            return min((path for path, _ in layout.items() ^ self.layout.items()), key=lambda p: (len(p), p))
        for path, tensor in tensors.items():
            if path in self.shared:
                if not tensor.is_set_to(self.shared[path]):
                    return path
                continue
            if (key := (tensor.data_ptr(), tensor.shape, tensor.stride(), self.step)) not in checksums:
                checksums[key] = self._checksum(tensor)
            if not torch.equal(checksums[key], self.copied[path]):
                return path
        return None

    def _checksum(self, tensor: Tensor) -> Tensor:
        """Sums of the bits by row and by column, which no order of adding changes. An even number of changed
        signs would cancel in those, but not in the maxima."""
        bits = (
            torch.atleast_2d(tensor.detach()).flatten(1)[:: self.step].view(INTEGERS[tensor.element_size()])
        )
        edits = tensor._version if self.step > 1 and not tensor.is_inference() else 0  # noqa: SLF001
        parts = [bits.sum(0, dtype=bits.dtype), bits.sum(1, dtype=bits.dtype), bits.amax(0)]
        return torch.cat(parts) + edits % 100


def _tensors(parts: dict[str, Any]) -> dict[str, Tensor]:
    """Without rotary frequencies, some of which transformers itself replaces as it runs."""
    return {
        f"{path}.{name}": tensor
        for path, part in parts.items()
        for name, tensor in (part._parameters | part._buffers).items()  # noqa: SLF001
        if tensor is not None and not name.endswith("inv_freq")
    }


def _layout(parts: dict[str, Any], tensors: dict[str, Tensor]) -> dict[str, Any]:
    kinds = {path: type(part) for path, part in parts.items()}
    return kinds | {path: (each.dtype, each.device, each.shape) for path, each in tensors.items()}


def _place(tensor: Tensor) -> tuple[int, int]:
    return tensor.data_ptr(), tensor.numel()


def _begins_in(view: Tensor, whole: Tensor) -> bool:
    return 0 <= view.data_ptr() - whole.data_ptr() < whole.nbytes


def _is_processed(bridge: Any) -> bool:
    return bool(getattr(bridge, "_weights_processed", False))


def _hook_name(path: str, part: Any) -> str:
    """TransformerLens's hook points know their own names."""
    return (hasattr(type(part), "has_hooks") and part.name) or _plain(path)


def _plain(path: str) -> str:
    return path.replace("._original_component", "") or "the whole model"


def users_hooks(module: Any) -> set[Any]:
    """The keys of a user's hooks on this module alone. A replaced `forward` counts as one."""
    own = vars(module)
    hooks = {key: hook for table in TABLES for key, hook in own[table].items()}
    # A hook point wraps what it is given in a function of its own.
    for handle in (*own.get("fwd_hooks", ()), *own.get("bwd_hooks", ())):
        if handle.hook.id in hooks:
            hooks[handle.hook.id] = handle.user_hook
    if "forward" in own:
        hooks["forward"] = own["forward"]
    return {key for key, hook in hooks.items() if not _home(hook).startswith(LIBRARIES)}


def _home(hook: Any) -> str:
    return getattr(getattr(hook, "func", hook), "__module__", None) or ""
