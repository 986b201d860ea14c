"""FlexGEMM's names for sparsefold."""

from sparsefold import flex_gemm
from sparsefold._aliases import answer_to

answer_to(__name__, flex_gemm, {})
