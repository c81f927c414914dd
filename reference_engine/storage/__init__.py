"""The fused file, and the migrations from its earlier versions."""
