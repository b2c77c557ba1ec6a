"""Other spellings for the calls that PyTorch's exporter refuses or gets wrong."""

import operator
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import functional


def _floor_divide(dividend: Any, divisor: Any) -> Any:
    """The exporter's division of sizes rounds toward zero."""
    return (dividend - dividend % divisor) // divisor


def _attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    qkv_weight: Any,
    qkv_bias: Any,
    weight: Any,
    bias: Any,
    mask: Any = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Any, Any]:
    """The fast path of `nn.MultiheadAttention`, which it takes only for self-attention."""
    if not (query is key is value):
        raise NotImplementedError("_native_multi_head_attention of different tensors")
    parts = functional.linear(query, qkv_weight, qkv_bias).chunk(3, -1)
    query, key, value = (part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in parts)
    scores = query @ key.transpose(2, 3) * (width // heads) ** -0.5
    if mask is not None:
        is_padding = mask_type == 1
        scores = scores.masked_fill((mask[:, None, None] if is_padding else mask) != 0, -torch.inf)
    shares = scores.softmax(-1)
    output = functional.linear((shares @ value).transpose(1, 2).flatten(2), weight, bias)
    if not need_weights:
        return output, None
    return output, shares.mean(1) if average_attn_weights else shares


def _encoder_layer(x: Any, width: int, heads: int, *rest: Any) -> Any:
    """The fast path of `nn.TransformerEncoderLayer`."""
    use_gelu, norm_first, epsilon = rest[4:7]
    first_norm, second_norm, up, down = (rest[i : i + 2] for i in range(7, 15, 2))
    mask, mask_type = (*rest[15:], None, None)[:2]

    def attend(x: Any) -> Any:
        arguments: Any = *rest[:4], mask, False, False, mask_type
        return _attention(x, x, x, width, heads, *arguments)[0]

    def feed_forward(x: Any) -> Any:
        activate = functional.gelu if use_gelu else functional.relu
        return functional.linear(activate(functional.linear(x, *up)), *down)

    for block, (scale, shift) in (attend, first_norm), (feed_forward, second_norm):
        if norm_first:
            x = x + block(functional.layer_norm(x, (width,), scale, shift, epsilon))
        else:
            x = functional.layer_norm(x + block(x), (width,), scale, shift, epsilon)
    return x


def exportable_target(node: Any) -> Any:
    """What to call in place of the target of one of Dynamo's nodes, with the same arguments."""
    if node.target is torch._native_multi_head_attention:
        return _attention
    if node.target is torch._transformer_encoder_layer_fwd:
        return _encoder_layer
    if node.target is operator.floordiv and isinstance(node.meta["example_value"], torch.SymInt):
        operands = torch.fx.map_arg(node.args, lambda operand: operand.meta["example_value"])
        if not all(statically_known_true(operand >= 0) for operand in operands):
            return _floor_divide
    return node.target


def drop_type_assertions(program: Any) -> None:
    """Tracing records them before autocast has had its say, so they fail where it does."""
    assertion = torch.ops.aten._assert_tensor_metadata.default
    for module in program.graph_module.modules():
        for node in module.graph.find_nodes(op="call_function", target=assertion):
            module.graph.erase_node(node)
        module.recompile()
