"""JSON from a model file, within the limits."""

import json
from collections.abc import Callable
from typing import Any

from kerasbridge import limits
from kerasbridge.reader.containers.blob import Blob, damaged, too_large


def load(blob: Blob) -> Any:
    return parse(blob.read(limits.MAX_JSON_BYTES), blob.label)


def parse(text: bytes, label: str, hook: Callable[[dict], object] | None = None) -> Any:
    value = _parse_once(text, label, hook)
    if isinstance(value, str):  # json.dump(model.to_json(), file) encodes it twice
        value = _parse_once(value.encode(errors="replace"), label, hook)
    check_extent(value, label)
    return value


def is_model(value: object) -> bool:
    return (
        isinstance(value, dict)
        and isinstance(value.get("class_name"), str)
        and isinstance(value.get("config"), dict | list)
    )


def text_field(value: object, key: str) -> str | None:
    found = value.get(key) if isinstance(value, dict) else None
    return found if isinstance(found, str) else None


def as_object(value: Any) -> dict[str, Any] | None:
    return value if isinstance(value, dict) else None


def check_extent(value: Any, label: str) -> None:
    """Refuse what later stages, which recurse, could not walk."""
    level, seen = [value], 0
    for _ in range(limits.MAX_JSON_DEPTH + 1):
        level = [item for item in level if isinstance(item, dict | list)]
        if not level:
            return
        seen += sum(map(len, level))
        if seen > limits.MAX_JSON_VALUES:
            raise _too_many(label)
        level = [v for item in level for v in (item.values() if isinstance(item, dict) else item)]
    raise _too_deep(label)


def _parse_once(text: bytes, label: str, hook: Callable[[dict], object] | None) -> Any:
    if len(text) > limits.MAX_JSON_BYTES:
        raise too_large(label, f"its JSON has {len(text):,} bytes", limits.MAX_JSON_BYTES)
    if sum(map(text.count, b",[{")) > limits.MAX_JSON_VALUES:
        raise _too_many(label)
    try:
        return json.loads(text, object_hook=hook)
    except RecursionError:
        raise _too_deep(label) from None
    except ValueError as error:
        raise damaged(label, f"its JSON does not parse ({error})") from None


def _too_deep(label: str) -> Exception:
    return too_large(label, "its JSON nests too many levels", limits.MAX_JSON_DEPTH)


def _too_many(label: str) -> Exception:
    return too_large(label, "its JSON has too many values", limits.MAX_JSON_VALUES)
