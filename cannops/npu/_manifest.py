"""The JSON file that the vendor's build writes beside each kernel binary."""

import hashlib
import json
import re
import reprlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from cannops._base.dtypes import C_TYPE_NAMES
from cannops._base.errors import NpuUnavailable

T = TypeVar("T")

MAGICS = {
    "RT_DEV_BINARY_MAGIC_ELF": 0x43554245,
    "RT_DEV_BINARY_MAGIC_ELF_AIVEC": 0x41415246,
    "FFTS_BINARY_MAGIC_ELF_MIX_AIC": 0x41415246,
    "FFTS_BINARY_MAGIC_ELF_MIX_AIV": 0x41415246,
    "RT_DEV_BINARY_MAGIC_ELF_AICUBE": 0x41494343,
}
KEY_IN_NAME = re.compile(r".*_([0-9]{1,20})(?:_mix_ai[cv])?")
CHIP_FOLDER = re.compile(r"ascend(310b|310p|350|910|910b|910_93|950)")
FOLDER_SUFFIX = "_apt"  # the vendor installs many kernels of the 950 in a folder <op>_apt

MAX_MANIFEST_BYTES = 16 << 20
MAX_BINARY_BYTES = 1 << 30


@dataclass(frozen=True)
class Manifest:
    """What a launch needs to know of an operator build."""

    path: Path
    binary: Path
    sha256: str
    name: str
    keys: frozenset[int] | None  # None: one function, found by `name`
    magic: int
    synchronises_cores: bool
    tiling_size: int
    inputs: tuple[str, ...]  # dtype names
    outputs: tuple[str, ...]

    def implements(self, op: str) -> bool:
        """Whether the folder or the kernel's name says so. No field of a manifest names its operator."""
        names = (self.path.parent.name.removesuffix(FOLDER_SUFFIX), self.name.partition("_")[0])
        return op.replace("_", "") in (name.replace("_", "").lower() for name in names)

    @property
    def chip_folder(self) -> str | None:
        """The family that the build is for, in lower case, which only the install's folders record."""
        folders = (folder.name for folder in self.path.parents[:3])
        return next(filter(CHIP_FOLDER.fullmatch, folders), None)

    def read_binary(self) -> bytes:
        code = read_file(self.binary, MAX_BINARY_BYTES)
        if (actual := hashlib.sha256(code).hexdigest()) != self.sha256:
            raise ValueError(f"{self.binary} has the checksum {actual}, but its manifest says {self.sha256}")
        return code


def read_file(path: Path, limit: int) -> bytes:
    size = path.stat().st_size
    if not path.is_file():  # reading a pipe would hang
        raise ValueError(f"{path} is not a regular file")
    if not 0 < size <= limit:
        raise ValueError(f"{path} has {size} bytes; expected 1 to {limit}")
    return path.read_bytes()


def field(record: Any, name: str, kind: type[T], default: T | None = None) -> T:
    if not isinstance(record, dict):
        raise ValueError(f"expected an object with {name!r}, got {reprlib.repr(record)}")
    value = record.get(name)
    if value is None:
        value = default
    if value is None:
        raise ValueError(f"{name!r} is missing")
    if type(value) is not kind:
        raise ValueError(f"{name!r} must be of type {kind.__name__}, got {reprlib.repr(value)}")
    if isinstance(value, str) and not value.isprintable():  # it may become a file's name or a C string
        raise ValueError(f"{name!r} must be printable text, got {reprlib.repr(value)}")
    return value


def tiling_key(entry: Any) -> int:
    # The runtime goes by the name too, and the `tilingKey` field is often absent.
    name = field(entry, "kernelName", str)
    match = KEY_IN_NAME.fullmatch(name)
    if match is None or int(match[1]) >= 2**64:
        raise ValueError(f"the kernel name {reprlib.repr(name)} does not end in a tiling key")
    return int(match[1])


def dtype_names(support: dict[str, Any], side: str) -> tuple[str, ...]:
    names = (field(tensor, "dtype", str).lower() for tensor in field(support, side, list))
    return tuple(C_TYPE_NAMES.get(name, name) for name in names)


def parse(path: Path, record: Any) -> Manifest:
    file_name = field(record, "binFileName", str) + field(record, "binFileSuffix", str)
    if Path(file_name).name != file_name:
        raise ValueError(f"'binFileName' must name a file in the same folder, got {reprlib.repr(file_name)}")
    if (magic := field(record, "magic", str)) not in MAGICS:
        raise ValueError(f"'magic' must be one of {', '.join(MAGICS)}; got {reprlib.repr(magic)}")

    if field(record, "debugOptions", str, "") or field(record, "debugBufSize", int, 0):
        raise NpuUnavailable(f"{path} is a debug build, which needs a print buffer; build it for release")
    support = field(record, "supportInfo", dict)
    if field(support, "opMode", str, "dynamic") != "dynamic" or field(record, "blockDim", int, -1) > 0:
        raise NpuUnavailable(f"{path} is a static build, which takes no tiling; build it for dynamic shapes")

    if (parameter_size := field(record, "opParaSize", int)) < 8:
        raise ValueError(f"'opParaSize' must be at least 8, got {parameter_size}")
    return Manifest(
        path=path,
        binary=path.parent / file_name,
        sha256=field(record, "sha256", str).lower(),
        name=field(record, "kernelName", str),
        keys=frozenset(map(tiling_key, field(record, "kernelList", list, []))) or None,
        magic=MAGICS[magic],
        synchronises_cores=field(record, "intercoreSync", int, 0) == 1 or record.get("coreType") == "MIX",
        tiling_size=parameter_size - 8,
        inputs=dtype_names(support, "inputs"),
        outputs=dtype_names(support, "outputs"),
    )


def read_manifest(path: Path) -> Manifest:
    """Raises ValueError for a malformed file, and NpuUnavailable for a build that cannot be launched."""
    text = read_file(path, MAX_MANIFEST_BYTES)
    try:
        return parse(path.absolute(), json.loads(text))
    except RecursionError:
        raise ValueError(f"{path} is not a kernel manifest: it is nested too deeply") from None
    except ValueError as error:
        raise ValueError(f"{path} is not a kernel manifest: {error}") from None
