"""How layers meet inputs that may be sparse, dense or FX's proxies for either."""

from __future__ import annotations

from typing import Any

from torch import nn
from torch.fx import Proxy

from .core import SparseConvTensor


def as_leaf(layer: nn.Module, proxy: Proxy, arguments: tuple[Any, ...], **keywords: Any) -> Any:
    """Records a call of the layer in the proxy's graph, whatever the tracer counts as a leaf."""
    tracer: Any = proxy.tracer
    if layer is tracer.root:
        raise TypeError(f"FX cannot trace into a {type(layer).__name__}; put it in a SparseSequential")
    return tracer.create_proxy("call_module", tracer.path_of_module(layer), arguments, keywords)


def trace_or_refuse(layer: nn.Module, input: object, *others: object, onto: object = None) -> Any:
    """Handles an input that should have been a sparse tensor."""
    if not isinstance(input, Proxy):
        raise TypeError(f"{type(layer).__name__} takes a SparseConvTensor, not a {type(input).__name__}")
    keywords = {} if onto is None else {"onto": onto}
    return as_leaf(layer, input, (input, *(other for other in others if other is not None)), **keywords)


def features_of(input: Any) -> Any:
    """The features of a sparse tensor, or else the input itself."""
    return input._features if isinstance(input, SparseConvTensor) else input


def with_features(input: Any, features: Any) -> Any:
    """A sparse tensor with these features if the input is one, or else the features."""
    return input.replace_feature(features) if isinstance(input, SparseConvTensor) else features


def on_features(function: Any, input: Any) -> Any:
    """Applies a dense function to the features of a sparse tensor, or to any other input as it is."""
    if isinstance(input, SparseConvTensor):
        return input.replace_feature(function(input._features))
    if not isinstance(input, Proxy):
        return function(input)
    # Only the running graph knows whether this value is sparse.
    features = function(input.tracer.create_proxy("call_function", features_of, (input,), {}))
    return input.tracer.create_proxy("call_function", with_features, (input, features), {})
