"""Whole models as native calls, or as one file.

PyTorch's tracers turn a model into a graph of torch's operators and those of `sparsefold._torch.operators`.
This package knows only such graphs, and no front.

| Module | Job |
|---|---|
| `nodes` | Reads a node: its name, its shape, the memory that it shares or writes |
| `analysis` | Walks a graph, and works out which tensors the native side can compute |
| `lowering`, `views`, `indexing`, `norms` | The torch operations that the native side has |
| `segment`, `moves` | The layers of one native call, in the terms of the model file |
| `partition`, `grids` | Rewrites the graph as native calls, with the other operations between them |
| `program`, `verification` | Runs that graph, follows the weights, and checks the first results |
| `training`, `tracking`, `gradients` | The same with a backward pass, on the model's own tensors |
| `tracing`, `blind_spots` | Drives Dynamo, and makes up for what it misses |
| `accelerator`, `proxies`, `forks` | `optimize`: keeps traces, or tries a module's children |
| `export`, `arguments`, `state` | `export`: drives `torch.export` |
"""
