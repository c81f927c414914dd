"""TensorFlow's exceptions, which programs name in `except`. We raise none of them."""

from kerasbridge.keras.inert import subclasses
from kerasbridge.keras.unsupported import fallback


class OpError(Exception):
    pass


globals().update(
    subclasses(
        OpError,
        "AbortedError AlreadyExistsError CancelledError DataLossError DeadlineExceededError "
        "FailedPreconditionError InternalError InvalidArgumentError NotFoundError OutOfRangeError "
        "PermissionDeniedError ResourceExhaustedError UnauthenticatedError UnavailableError "
        "UnimplementedError UnknownError",
    )
)

__getattr__ = fallback(__name__)
