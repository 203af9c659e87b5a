"""One function as a torch operator."""

import re
from collections.abc import Callable, Container, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from warptune.kernels.core.errors import InputError, listing
from warptune.kernels.core.fields import Field
from warptune.runtime import dispatch
from warptune.runtime.modes import (
    below_autograd,
    is_in_vmap_rule,
    is_plain,
    is_watched,
    needs_derivative,
    never_compiled,
    unbatched,
)
from warptune.runtime.ops.derivatives import Gradients, Options, differentiable

_LIBRARY = torch.library.Library("warptune", "DEF")


class Op:
    """Each of the functions takes the call's tensors, and then its options as keywords.

    run:       launches the kernel. It alone takes a tuple of tensors, `out`, and a dict of options.
    empty:     allocates the result, for symbolic shapes too.
    gradients: first takes which are needed, the result's gradient and the result. It must be made of
               differentiable calls, since tangents and higher derivatives come from differentiating it.
    composed:  the same call made of other differentiable ones, or None where `gradients` serves.
    keeps:     from the options, the positions of what `gradients` reads: 0 is the result, 1 the first tensor.
               Of the others it gets only the shape and dtype.
    batched:   for vmap: it takes tensors with the batch as their first axis. Without it, or if it gives None,
    vmap loops. captures:  whether the first call with new tensors can be captured in a CUDA graph. allocates:
    whether `run` takes no `out`, and itself gives the strides that `empty` does.
    optional:  for each of the schema's optional tensors, the option that says whether a call has it.
    """

    def __init__(
        self,
        name: str,
        schema: str,
        *,
        run: Callable[..., Any] | None = None,
        empty: Callable[..., Any],
        gradients: Callable[..., Gradients] | None = None,
        composed: Callable[..., Any] = lambda *_, **__: None,
        keeps: Callable[..., Container[int]] = lambda **_: (),
        batched: Callable[..., Tensor | None] | None = None,
        captures: bool = True,
        allocates: bool = False,
        optional: Sequence[str] = (),
    ) -> None:
        self.name, self.gradients, self.keeps = name, gradients, keeps
        self._empty, self._batched, self._allocates = empty, batched, allocates
        self._composed, self._optional, self._required = composed, optional, schema.count("Tensor ")
        self.run = run or partial(dispatch.launch, name)
        self._takes_list, self._gives_list = schema.startswith("(Tensor[]"), schema.endswith("[]")
        self._flags = [Field(flag, "bool", "option") for flag in re.findall(r"bool\?? (\w+)", schema)]
        tags = [torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides]
        _LIBRARY.define(name + schema, tags=tags if captures else [*tags, torch.Tag.cudagraph_unsafe])
        self._operator = getattr(torch.ops.warptune, name).default
        _LIBRARY.impl(name, never_compiled(self._spread(self._on_device)), "CompositeExplicitAutograd")
        _LIBRARY.impl(name, self._spread(self._at_autograd), "Autograd")
        torch.library.register_fake(self._operator, self._spread(empty), lib=_LIBRARY)
        torch.library.register_vmap(self._operator, self._under_vmap, lib=_LIBRARY)

    def __call__(self, *tensors: Any, out: Any = None, **options: Any) -> Any:
        return self.call(tensors, out, options)

    def call(self, tensors: tuple[Any, ...], out: Any, options: dict[str, Any]) -> Any:
        if is_plain(tensors, out):
            return self.run(tensors, out, options)
        if not all(isinstance(x, Tensor) for x in tensors):
            raise InputError(
                f"{self.name} takes torch tensors, not {listing(type(x).__name__ for x in tensors)}."
            )
        if out is not None and needs_derivative(tensors):  # `out` may overlap what the backward pass reads
            tensors = tuple(x.clone() if x.is_floating_point() or x.is_complex() else x for x in tensors)
        if torch.compiler.is_dynamo_compiling():
            result = self.through_torch(tensors, options)
        elif needs_derivative(map(unbatched, tensors)) and not is_in_vmap_rule():
            result = self._differentiable(tensors, Options(self._with_flags(options)))
        else:
            result = self.forward(tensors, self._with_flags(options))
        return result if out is None else fill(out, result)

    def _differentiable(self, tensors: Sequence[Tensor], options: Options) -> Any:
        result = self._composed(*tensors, **options.values)
        return differentiable(self, options, *tensors) if result is None else result

    def _with_flags(self, options: dict[str, Any]) -> dict[str, Any]:
        """Each as a bool, and `deterministic` as it is set now rather than in the backward pass."""
        if options.get("deterministic", False) is None:
            options = options | {"deterministic": torch.are_deterministic_algorithms_enabled()}
        return options | {
            flag.name: flag.parse(options[flag.name])
            for flag in self._flags
            if type(options[flag.name]) is not bool
        }

    def forward(self, tensors: Sequence[Tensor], options: dict[str, Any]) -> Any:
        if not is_watched(tensors):
            return self.run(tuple(tensors), None, options)
        return self.through_torch(tensors, options)

    def through_torch(self, tensors: Sequence[Tensor], options: dict[str, Any]) -> Any:
        options = {"combine" if key == "op" else key: value for key, value in options.items()}
        if self._takes_list:
            return self._operator(list(tensors), **options)
        present = [options.pop(flag) for flag in self._optional]
        rest = iter(tensors[(required := len(tensors) - sum(present)) :])
        return self._operator(
            *tensors[:required], *[next(rest) if has else None for has in present], **options
        )

    def _spread(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Takes the arguments as the schema has them. There `op` is `combine`, since vmap uses that name."""

        def spread(*arguments: Any, combine: str | None = None, **options: Any) -> Any:
            options |= {} if combine is None else {"op": combine}
            if self._takes_list:
                return function(*arguments[0], **options)
            given = dict(enumerate(arguments[self._required :]))
            options |= {flag: given.get(at) is not None for at, flag in enumerate(self._optional)}
            return function(*[x for x in arguments if x is not None], **options)

        return spread

    def _on_device(self, *tensors: Tensor, **options: Any) -> Any:
        """A compiled graph relies on the strides that `empty` gave it."""
        with torch.no_grad():
            return self.run(tensors, None if self._allocates else self._empty(*tensors, **options), options)

    def _at_autograd(self, *tensors: Tensor, **options: Any) -> Any:
        """torch.library.register_autograd would drop a tangent, with no error."""
        if needs_derivative(tensors):
            return self._differentiable(tensors, Options(options, through_torch=True))
        with below_autograd():
            return self.through_torch(tensors, options)

    def _under_vmap(self, info: Any, dims: Any, *arguments: Any, **options: Any) -> tuple[Any, int]:
        dims = (
            dims[0]
            if self._takes_list
            else [dim for dim, x in zip(dims, arguments, strict=True) if x is not None]
        )
        looped = partial(self._for_batch, info, dims)
        return self._spread(looped)(*arguments, **options)

    def _for_batch(self, info: Any, dims: Any, *tensors: Tensor, **options: Any) -> tuple[Any, int]:
        stacks = [
            x.expand(info.batch_size, *x.shape) if dim is None else x.movedim(dim, 0)
            for x, dim in zip(tensors, dims, strict=True)
        ]
        if self._batched is not None and (result := self._batched(*stacks, **options)) is not None:
            return result, 0
        results = [self(*[x[i] for x in stacks], **options) for i in range(info.batch_size)]
        results = results or [self._empty(*[x.new_empty(x.shape[1:]) for x in stacks], **options)]
        if not self._gives_list:
            return torch.stack(results)[: info.batch_size], 0
        return [torch.stack(parts)[: info.batch_size] for parts in zip(*results, strict=True)], 0


def fill(out: Any, result: Tensor) -> Tensor:
    if (
        not isinstance(out, Tensor)
        or out.shape != result.shape
        or out.dtype != result.dtype
        or out.device != result.device
    ):
        raise InputError(
            f"out must be a {result.dtype} tensor of shape {tuple(result.shape)} on {result.device}."
        )
    return out.copy_(result)
