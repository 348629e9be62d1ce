"""The model file: a zip of one JSON document and `.npy` arrays. Loading never runs code. NumPy only.

Every key is named in a `Layout`, so code can be renamed without touching the format.
"""

import json
import math
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, get_args, get_origin

import numpy as np

from hetreg._util.files import PathLike, atomic_file, beginning_with, expanded
from hetreg.errors import InputError

FORMAT_VERSION = 2
DOCUMENT = "model.json"
_is_model = beginning_with(rb"PK\x03\x04.{26}model\.json")
MOST_DOCUMENT_BYTES = 2**28
MOST_BYTES = 2**32


class Layout:
    """How an object is saved: the file's keys, each with its type, or with a pair of the attribute and its type.

    A type is an annotation such as `Floats | None` or `dict[str, list[str]]`, a `Layout`, `layout | None`, or a list
    or dict of them, written `[layout]` and `{str: layout}`. `build` takes the attributes as keywords.
    """

    def __init__(self, build: Callable[..., Any], /, **keys: Any) -> None:
        self.build, self.is_optional = build, False
        self.keys = {key: entry if isinstance(entry, tuple) else (key, entry) for key, entry in keys.items()}

    def __or__(self, other: None) -> "Layout":
        optional = Layout(self.build, **self.keys)
        optional.is_optional = True
        return optional

    def fields(self, value: Any) -> dict[str, Any]:
        """An object as what `write` takes."""
        return {key: _fields(getattr(value, attribute), kind) for key, (attribute, kind) in self.keys.items()}


def _fields(value: Any, kind: Any) -> Any:
    if isinstance(kind, list):
        return [_fields(item, kind[0]) for item in value]
    if isinstance(kind, dict):
        return {key: _fields(item, kind[str]) for key, item in value.items()}
    return kind.fields(value) if isinstance(kind, Layout) and value is not None else value


@dataclass(frozen=True)
class Document:
    """The JSON of a model file. A migration changes `fields`, into which it may put arrays themselves."""

    fields: dict[str, Any]
    archive: zipfile.ZipFile

    def get(self, key: str, kind: Any) -> Any:
        """The value of `key`, checked against a type as `Layout` describes them."""
        return _decode(self.fields[key], kind, self.archive)


def rename(fields: dict[str, Any], **new_names: str) -> None:
    """A step of a migration."""
    fields |= {new: fields.pop(old) for old, new in new_names.items()}


def write(path: PathLike, kind: str, parts: dict[str, Any]) -> None:
    """Save the parts of a model: lists, dicts, arrays, text and numbers."""
    arrays: dict[str, np.ndarray[Any, Any]] = {}
    document = {"format": "hetreg", "version": FORMAT_VERSION, "kind": kind}
    document |= {name: _encode(part, name, arrays) for name, part in parts.items()}
    with (
        atomic_file(path, _is_model) as partial,
        zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        with archive.open(DOCUMENT, "w") as file:
            file.write(json.dumps(document, allow_nan=False).encode())
        for name, array in arrays.items():
            with archive.open(name, "w", force_zip64=True) as file:
                np.save(file, array, allow_pickle=False)


@contextmanager
def read(path: PathLike) -> Iterator[Document]:
    """The whole document. Whatever goes wrong inside the block is reported as damage to the file."""
    if not expanded(path).is_file():
        raise InputError(f"{path}: there is no such model file")
    try:
        with zipfile.ZipFile(expanded(path)) as archive:
            size = sum(member.file_size for member in archive.infolist())
            if size > MOST_BYTES or archive.getinfo(DOCUMENT).file_size > MOST_DOCUMENT_BYTES:
                raise InputError(f"it is oversized, unpacking to {size:,} bytes; no hetreg model is that large")
            document = json.loads(archive.read(DOCUMENT))
            if document["format"] != "hetreg" or document["version"] < 1:
                raise ValueError("its format is not hetreg's")
            if document["version"] > FORMAT_VERSION:
                raise InputError(
                    f"it has format version {document['version']}, newer than this hetreg's {FORMAT_VERSION}; "
                    "upgrade hetreg"
                )
            yield Document(document, archive)
    except InputError as error:
        raise InputError(f"{path} cannot be loaded: {error}") from None
    except Exception as error:  # zip, JSON and .npy readers raise a dozen kinds between them
        raise InputError(f"{path} is damaged or is not a hetreg model file ({error}); save the model again") from None


def _encode(value: Any, place: str, arrays: dict[str, np.ndarray[Any, Any]]) -> Any:
    if isinstance(value, np.ndarray):
        name = f"arrays/{len(arrays)}-{place}.npy"
        arrays[name] = value
        return name
    if isinstance(value, dict):
        return {key: _encode(item, key if key.isidentifier() else place, arrays) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [item if type(item) is str else _encode(item, place, arrays) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    return repr(value) if isinstance(value, float) and not math.isfinite(value) else value


def _decode(value: Any, annotation: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(annotation, Layout):
        if value is None and annotation.is_optional:
            return None
        keys = annotation.keys.items()
        return annotation.build(**{attribute: _decode(value[key], kind, archive) for key, (attribute, kind) in keys})
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if isinstance(annotation, list | dict):
        origin, arguments = (list, (*annotation,)) if isinstance(annotation, list) else (dict, (str, annotation[str]))
    if annotation is Any:
        return value
    if type(None) in arguments and origin not in (list, dict):
        return None if value is None else _decode(value, arguments[0], archive)
    if origin is np.ndarray:
        if isinstance(value, np.ndarray):
            return value
        with archive.open(value) as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
        if not np.issubdtype(array.dtype, get_args(arguments[1])[0]):
            raise TypeError(f"{value} holds {array.dtype}")
        return array
    if origin is float:
        return float(value)
    if not isinstance(value, origin):
        raise TypeError(f"a {type(value).__name__} stands where a {origin.__name__} belongs")
    if origin is list:
        if arguments[0] is str and set(map(type, value)) <= {str}:
            return value
        return [_decode(item, arguments[0], archive) for item in value]
    if origin is dict:
        return {key: _decode(item, arguments[1], archive) for key, item in value.items()}
    return value
