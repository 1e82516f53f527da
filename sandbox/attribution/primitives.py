"""What kind of work each of PyTorch's operators, and each of the vendors' kernels, does."""

import re

from agent_env.sandbox.contract.accounts import CostKind

OPERATORS: dict[CostKind, str] = {
    "fill": """empty empty_like empty_strided empty_permuted new_empty new_empty_strided resize resize_as set fill zero
        zeros zeros_like new_zeros ones ones_like new_ones full full_like new_full scalar_tensor record_stream
        _unsafe_view is_pinned is_same_size detach squeeze unsqueeze t transpose as_strided unsafe_split
        unsafe_split_with_sizes""",
    "copy": "copy clone _to_copy cat stack constant_pad_nd repeat _pin_memory",
    # `tolist` and `numpy` call the first, which little else does, and `item` calls the second.
    "readout": "resolve_conj _local_scalar_dense",
    "matrix product": "linear mm bmm addmm baddbmm addbmm mv addmv dot vdot _int_mm _scaled_mm _grouped_mm",
    "convolution": """convolution _convolution cudnn_convolution cudnn_convolution_transpose mkldnn_convolution
        convolution_backward conv_tbc""",
    "attention": """scaled_dot_product_attention _scaled_dot_product_flash_attention _native_multi_head_attention
        _scaled_dot_product_flash_attention_for_cpu _scaled_dot_product_efficient_attention
        _scaled_dot_product_cudnn_attention _flash_attention_forward _efficient_attention_forward
        _cudnn_attention_forward _scaled_dot_product_fused_attention_overrideable
        _scaled_dot_product_flash_attention_backward _scaled_dot_product_flash_attention_for_cpu_backward
        _scaled_dot_product_efficient_attention_backward _scaled_dot_product_cudnn_attention_backward
        _scaled_dot_product_fused_attention_overrideable_backward _flash_attention_backward
        _efficient_attention_backward _cudnn_attention_backward""",
    "FFT": "_fft_r2c _fft_c2c _fft_c2r",
    "solver": """_linalg_solve_ex linalg_cholesky_ex cholesky cholesky_solve cholesky_inverse linalg_inv_ex linalg_lu
        linalg_lu_factor_ex linalg_lu_solve linalg_solve_triangular triangular_solve linalg_qr geqrf _linalg_eigh
        linalg_eig _linalg_eigvals _linalg_svd linalg_lstsq _linalg_det _linalg_slogdet _linalg_check_errors""",
}
KIND_OF_OPERATOR = {name: kind for kind, names in OPERATORS.items() for name in names.split()}
RECURRENT = ("mkldnn_rnn_layer", "_cudnn_rnn")
# They only call other operators, but are one primitive together with those: the bias is part of `linear`.
OPAQUE = ("linear", "scaled_dot_product_attention", "resolve_conj", "_convolution", "stack")

# For a kernel that no operator launched, as in a CUDA graph. Each pattern is searched for in "BINARY KERNEL".
KERNELS: dict[CostKind, str] = {
    "attention": r"^libcudnn\S* .*sdpa|^libtorch_cuda\S* .*(flash_fwd|flash_bwd|fmha_cutlass[FB])",
    "convolution": r"^libcudnn_(engines|cnn)\S* (?!.*(pool|softmax|norm|bn_))|^libtorch_cuda\S* .*conv_depthwise",
    "matrix product": r"^libcublas",
    "FFT": r"^libcufft",
    "solver": r"^libcusolver",
    "copy": r"^(libtorch_cuda\S*)? .*(_copy_kernel|CatArrayBatchedCopy)",
    "fill": r"^(libtorch_cuda\S*)? .*FillFunctor",
}


def kind_of_operator(name: str) -> CostKind:
    return KIND_OF_OPERATOR.get(name, "library")


def kind_of_kernel(binary: str, name: str) -> CostKind:
    """`binary` is a read-only file, or is empty for a kernel that was loaded before the submission."""
    if "index_copy" in name:
        return "library"
    return next((kind for kind, pattern in KERNELS.items() if re.search(pattern, f"{binary} {name}")), "library")
