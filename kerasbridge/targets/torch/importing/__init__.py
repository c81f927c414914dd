"""Reading PyTorch's modules and weight files."""
