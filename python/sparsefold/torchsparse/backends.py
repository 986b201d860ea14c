"""Switches that steer TorchSparse's kernels. Programs may set them, and nothing reads them."""

benchmark = False
allow_tf32 = True
allow_fp16 = True
hash_rsv_ratio = 2
