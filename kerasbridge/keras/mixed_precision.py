"""Every model runs in float32, so that is the only policy."""

from kerasbridge.errors import NotSupportedError
from kerasbridge.keras.unsupported import fallback


class DTypePolicy:
    def __init__(self, name: str = "float32") -> None:
        if name != "float32":
            raise NotSupportedError(
                f"The dtype policy {name!r} changes a model's numbers, and kerasbridge computes "
                "only in float32. Take it out of the program."
            )
        self.name = self.compute_dtype = self.variable_dtype = "float32"


def global_policy() -> DTypePolicy:
    return DTypePolicy()


def set_global_policy(policy: DTypePolicy | str | None) -> None:
    if not isinstance(policy, DTypePolicy | None):
        DTypePolicy(policy)


Policy = FloatDTypePolicy = DTypePolicy
dtype_policy = global_policy
set_policy = set_dtype_policy = set_global_policy

__getattr__ = fallback(__name__)
