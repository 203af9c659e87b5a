"""Operations of fla-core and Liger, each with its inputs. A library is imported only when one is made."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import logsigmoid, normalize


@dataclass(frozen=True)
class Sizes:
    batch: int = 4
    length: int = 4096
    heads: int = 16
    width: int = 128
    dtype: torch.dtype = torch.bfloat16


@dataclass(frozen=True)
class Operation:
    function: str
    inputs: Callable[[Sizes], list[torch.Tensor]]
    sizes: Sizes = Sizes()

    def step(self, sizes: Sizes, device: str) -> Callable[[], list[torch.Tensor]]:
        """A forward and a backward pass, which give the output and the gradients."""
        function = pkgutil.resolve_name(self.function)
        torch.manual_seed(0)
        with torch.device(device):
            made = self.inputs(sizes)
        inputs = [x.to(sizes.dtype).requires_grad_() if x.is_floating_point() else x for x in made]
        leaves, weights = [x for x in inputs if x.requires_grad], list[torch.Tensor]()

        def step() -> list[torch.Tensor]:
            result: Any = function(*inputs)
            out = result[0] if isinstance(result, tuple) else result
            if not weights:
                generator = torch.Generator(device).manual_seed(1)
                weights.append(torch.randn(out.shape, generator=generator, device=device).to(out.dtype))
            return [out.detach(), *torch.autograd.grad(out, leaves, weights[0].clone())]

        return step


def _attention(*extras: str) -> Callable[[Sizes], list[torch.Tensor]]:
    def inputs(s: Sizes) -> list[torch.Tensor]:
        q, k, v, gates = (torch.randn(s.batch, s.length, s.heads, s.width) for _ in range(4))
        offered = {
            "gates": logsigmoid(gates) / 16,
            "gate": logsigmoid(gates[..., 0]) / 16,
            "beta": gates[..., 1].sigmoid(),
        }
        return [normalize(q, dim=-1), normalize(k, dim=-1), v, *(offered[name] for name in extras)]

    return inputs


def _tokens(s: Sizes) -> torch.Tensor:
    return torch.randn(s.batch, s.length, s.heads * s.width)


def _dyt(s: Sizes) -> list[torch.Tensor]:
    return [_tokens(s), torch.full((1,), 0.5), *(torch.randn(s.heads * s.width) for _ in range(2))]


def _mlp(s: Sizes) -> list[torch.Tensor]:
    hidden = s.heads * s.width
    shapes = [(2 * hidden, hidden), (2 * hidden, hidden), (hidden, 2 * hidden)]
    return [_tokens(s), *(torch.randn(shape) / shape[1] ** 0.5 for shape in shapes)]


def _experts(s: Sizes) -> list[torch.Tensor]:
    x, experts, inner = _tokens(s).flatten(0, 1), 8, 4 * s.width
    hidden, (scores, chosen) = x.shape[1], torch.randn(len(x), experts).topk(2)
    up = torch.randn(experts, 2 * inner, hidden) / hidden**0.5
    return [x, up, torch.randn(experts, hidden, inner) / inner**0.5, chosen.int(), scores.softmax(-1)]


OPERATIONS = {
    "chunk_gla": Operation("fla.ops.gla:chunk_gla", _attention("gates"), Sizes(2, 512, 4, 64)),
    "chunk_gated_delta_rule": Operation(
        "fla.ops.gated_delta_rule:chunk_gated_delta_rule", _attention("gate", "beta")
    ),
    "chunk_delta_rule": Operation("fla.ops.delta_rule:chunk_delta_rule", _attention("beta")),
    "chunk_simple_gla": Operation("fla.ops.simple_gla:chunk_simple_gla", _attention("gate")),
    "chunk_retention": Operation("fla.ops.retention:chunk_retention", _attention()),
    "chunk_hgrn": Operation("fla.ops.hgrn:chunk_hgrn", lambda s: [_tokens(s), logsigmoid(_tokens(s))]),
    "fused_recurrent_gla": Operation("fla.ops.gla:fused_recurrent_gla", _attention("gates")),
    "dyt": Operation("liger_kernel.ops.dyt:LigerDyTFunction.apply", _dyt),
    "mlp": Operation("liger_kernel.ops.mlp:LigerMLPFunction.apply", _mlp),
    "fused_moe": Operation("liger_kernel.ops.fused_moe:LigerFusedMoEFunction.apply", _experts),
}
