"""How a loop is spelled in Cython. Only the templates use this, when cannops is built."""

from cannops._ext.tiles.loops import SHORT_FLOATS, Loop, bits_of, is_integer

STRIP_BITS = 256  # This is FRACTAL_ROW_BYTES of core/walk.pxd.
# The template's name for the lanes of a step, by the bits of its narrowest type.
LANES = {8: "BYTE_LANES", 16: "SHORT_LANES", 32: "WORD_LANES", 64: "WORD_LANES"}
LANES_WITH_HALVES = {8: "BYTE_LANES", 16: "SHORT_HALF_LANES", 32: "HALF_LANES"}
# These compute words and pack them afterwards, or a strip's few results would be computed in narrow vectors.
PACKED_PAIRS = {("float32", "bfloat16"), ("int32", "bfloat16"), ("float32", "int8"), ("float32", "int16")}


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
        # The rarer rounding modes go without a strip, which would double the time to compile them.
        self.has_strip = "rounding." not in loop.formula or "RINT" in loop.formula
        # So do bytes to float16, whose strip would stall on loading a vector that it has just stored in halves.
        self.has_strip &= (bits_of(loop.source), loop.dst) != (8, "float16")
        self.strip_length = STRIP_BITS // max(bits_of(loop.source), bits_of(loop.dst))
        # A loop that converts takes steps of a fixed number of lanes, which fill vectors of its narrowest type.
        self.takes_steps = loop.source not in (loop.dst, "int64") or loop.dst == "float16"
        # Bytes become words before the formula gets them, so that it computes in whole vectors.
        self.unpacks = loop.source == "int8" and bits_of(loop.dst) == 32
        changes_size = self.takes_steps and bits_of(loop.source) != bits_of(loop.dst)
        # One row of such a conversion would leave half of the narrower side's vector empty.
        self.joins_rows = changes_size and not self.unpacks and self.varying == list(self.dtypes) == ["a"]
        self.buffers_rows = not self.takes_steps and not loop.tabulated
        narrowest = min(32 if each == "float16" else bits_of(each) for each in (loop.source, loop.dst))
        self.lanes = (LANES_WITH_HALVES if "float16" in (loop.source, loop.dst) else LANES)[narrowest]
        # The narrower side of a step goes through a local array, which the other side cannot alias.
        self.widens = bits_of(loop.source) < bits_of(loop.dst) and loop.dst != "float16"
        self.packs = (loop.source, loop.dst) in PACKED_PAIRS
        self.formula_type = self.value_type("uint32" if self.packs and is_integer(loop.dst) else loop.dst)
        self.result_type = "uint32_t" if self.packs else stored_type(loop.dst)
        if loop.dst == "float16":
            self.result_type = self.formula_type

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
            return f"wide_{argument}[lane]"
        if argument == "old" and self.widens:
            return f"out[{index}]"
        widen = {"float16": "widen_half", "bfloat16": "widen_bfloat"}.get(self.dtypes[argument], "")
        return (
            f"{widen}(own_{argument}[lane])"
            if self.widens and argument in self.varying
            else f"{widen}({argument}[{index}])"
        )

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
