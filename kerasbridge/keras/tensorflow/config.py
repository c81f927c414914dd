"""`tf.config` and its relatives: there is one device, the CPU."""

from types import SimpleNamespace
from typing import NamedTuple

from kerasbridge.keras.unsupported import fallback


class PhysicalDevice(NamedTuple):
    name: str
    device_type: str


def list_physical_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    return [PhysicalDevice("/physical_device:CPU:0", "CPU")] if device_type in (None, "CPU") else []


def list_logical_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    return [cpu._replace(name="/device:CPU:0") for cpu in list_physical_devices(device_type)]


def list_local_devices(session_config: object = None) -> list[SimpleNamespace]:
    return [SimpleNamespace(**cpu._asdict()) for cpu in list_logical_devices()]


get_visible_devices = list_physical_devices

__getattr__ = fallback(__name__)
