"""TensorFlow's logger, for what the program itself logs."""

import logging

from kerasbridge.keras.unsupported import fallback

DEBUG, INFO, WARN = logging.DEBUG, logging.INFO, logging.WARNING
ERROR, FATAL = logging.ERROR, logging.FATAL

_logger = logging.getLogger("tensorflow")
if not logging.getLogger().handlers:  # or only warnings would show
    _logger.addHandler(_handler := logging.StreamHandler())
    _handler.setFormatter(logging.Formatter(logging.BASIC_FORMAT))

set_verbosity, get_verbosity = _logger.setLevel, _logger.getEffectiveLevel
log, debug, info = _logger.log, _logger.debug, _logger.info
warn = warning = _logger.warning
error, fatal = _logger.error, _logger.critical


def get_logger() -> logging.Logger:
    return _logger


__getattr__ = fallback(__name__)
