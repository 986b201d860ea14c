"""sparsefold's operations on torch's tensors: sites, rulebooks, autograd, autocast and devices.

Nothing here knows a library's names, defaults or weight layout. Those belong to a front, such as
`sparsefold.pytorch` for spconv, which imports this package and is never imported by it.
"""
