"""How a loop is spelled in Cython. Only the templates use this, when cannops is built."""

from cannops._ext.tiles.loops import SHORT_FLOATS, Loop, bits_of, is_integer

STRIP_BITS = 256  # This is FRACTAL_ROW_BYTES of core/walk.pxd.
# The template's name for the lanes of a step, by the bits of its narrowest type.
LANES = {8: "BYTE_LANES", 16: "SHORT_LANES", 32: "WORD_LANES", 64: "WORD_LANES"}
LANES_WITH_HALVES = {8: "BYTE_LANES", 16: "SHORT_HALF_LANES", 32: "HALF_LANES"}


def stored_type(dtype: str) -> str:
    """Returns the C type of an element in memory."""
    return "uint16_t" if dtype in SHORT_FLOATS else computed_type(dtype)


def computed_type(dtype: str) -> str:
    """Returns the C type that a formula gets an element in."""
    return f"{dtype}_t" if is_integer(dtype) else "double" if dtype == "float64" else "float"


class Spelling:
    """The pieces of text that differ from one element-wise loop to another."""

    def __init__(self, loop: Loop, name: str) -> None:
        self.loop, self.name = loop, name
        # The dtype of each of the formula's arguments.
        self.dtypes = ({"old": loop.dst} if loop.reads_dst else {}) | dict.fromkeys(
            loop.operands, loop.source
        )
        self.repeated = loop.operands[-1] if loop.repeats else None
        self.varying = [argument for argument in self.dtypes if argument != self.repeated]
        self.halves = [argument for argument in self.varying if self.dtypes[argument] == "float16"]
        self.kind = {"u": "U", "i": "I", "f": "F", "b": "BF"}[loop.dst[0]] + str(bits_of(loop.dst))
        self.source_bits, self.dst_bits = bits_of(loop.source), bits_of(loop.dst)
        self.strip_length = STRIP_BITS // max(self.source_bits, self.dst_bits)
        self.buffers_rows = not self.takes_steps and not loop.tabulated
        self.formula_type = self.value_type("uint32" if self.packs and is_integer(loop.dst) else loop.dst)

    @property
    def takes_steps(self) -> bool:
        """A loop that converts, or works on vectors, takes steps of a fixed number of lanes."""
        converts = self.loop.source not in (self.loop.dst, "int64") or self.loop.dst == "float16"
        return (converts or self.loop.on_vectors) and not self.loop.tabulated

    @property
    def lanes(self) -> str:
        """A step fills vectors of its narrowest type."""
        dtypes = self.loop.source, self.loop.dst
        narrowest = min(32 if each == "float16" else bits_of(each) for each in dtypes)
        return (LANES_WITH_HALVES if "float16" in dtypes else LANES)[narrowest]

    @property
    def widens(self) -> bool:
        """The narrower side of a step goes through a local array, which the other side cannot alias."""
        return self.source_bits < self.dst_bits and self.loop.dst != "float16"

    @property
    def staged(self) -> list[str]:
        """A step reads these arguments from local arrays."""
        return self.halves or (["a"] if self.widens or self.loop.on_vectors else [])

    @property
    def staged_type(self) -> str:
        if self.halves or self.loop.on_vectors:
            return self.value_type("float32")
        return "int32_t" if self.unpacks else stored_type(self.loop.source)

    @property
    def unpacks(self) -> bool:
        """Bytes become words before the formula gets them, so that it computes in whole vectors."""
        return self.loop.source == "int8" and self.dst_bits == 32

    @property
    def packs(self) -> bool:
        """Results that are computed as words are packed afterwards, or a strip's few would get narrow vectors."""
        in_words = self.source_bits == 32 or not is_integer(self.loop.source) or self.loop.dst == "bfloat16"
        is_narrow = self.dst_bits < 32 and self.loop.dst != "float16"
        return self.takes_steps and in_words and is_narrow and not self.widens

    @property
    def has_strip(self) -> bool:
        if (self.source_bits, self.loop.dst) == (8, "float16"):
            return False  # It would stall on loading a vector that it has just stored in halves.
        # Strips take long to compile. A rarer rounding mode gets one only if even a single fractal layout needs it.
        is_rare = "rounding." in self.loop.formula and "RINT" not in self.loop.formula
        return not is_rare or self.source_bits != self.dst_bits

    @property
    def joins_rows(self) -> bool:
        """A strip takes two rows at once where one would leave half of a vector empty."""
        is_short = self.source_bits != self.dst_bits or (self.loop.on_vectors and self.dst_bits == 32)
        is_unary = self.varying == list(self.dtypes) == ["a"]
        return self.takes_steps and is_short and is_unary and not self.unpacks

    def value_type(self, dtype: str) -> str:
        """Returns the C type that the formula takes or gives a dtype in."""
        return "vfloat" if self.loop.on_vectors else computed_type(dtype)

    def values(self, lanes: str) -> str:
        """Returns how many of the formula's values fill so many lanes."""
        # Cython would copy `//` into the size of a C array.
        return f"{lanes} / FLOAT_LANES" if self.loop.on_vectors else lanes

    def parameters(self) -> str:
        # C would multiply two uint16_t as signed integers, which can overflow.
        promoted = {"uint16": "uint32"} if "*" in self.loop.formula else {}
        promoted |= {"int8": "int32"} if self.unpacks else {}
        return ", ".join(
            f"{self.value_type(promoted.get(each, each))} {name}" for name, each in self.dtypes.items()
        )

    def read(self, argument: str, index: str) -> str:
        if argument in self.halves:
            return f"own_{argument}[lane]"
        widen = {"float16": "widen_half", "bfloat16": "widen_bfloat"}.get(self.dtypes[argument], "")
        if argument in self.staged:
            return f"{widen}(own_{argument}[lane])"
        return f"out[{index}]" if argument == "old" and self.widens else f"{widen}({argument}[{index}])"

    def call(self, element: str) -> str:
        """Returns a call of the formula. `element` has {} for the name of an argument that varies."""
        return self._call({argument: element.format(argument) for argument in self.varying})

    def result_at(self, index: str) -> str:
        result = self._call({argument: self.read(argument, index) for argument in self.varying})
        if self.loop.dst != "bfloat16":
            return result
        return f"round_to_bfloat({result})" if self.packs else f"round_to_bfloat({result}) >> 16"

    def _call(self, elements: dict[str, str]) -> str:
        return f"{self.name}_formula({', '.join(elements.get(each, 'repeated') for each in self.dtypes)})"
