"""Triton kernels. Each is imported only when ``backends.should_use_triton`` selects it."""
