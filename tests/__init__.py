"""A regular package, or the `tests` that keras-self-attention installs would hide this one."""
