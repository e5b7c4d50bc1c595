"""Number formats: their limits and their spellings."""

from dataclasses import dataclass

from tilewright.contracts.errors import unknown


@dataclass(frozen=True)
class Format:
    name: str
    bytes: int
    # The largest relative error of rounding to nearest; 0 for an integer.
    unit: float
    largest: float
    # What an underflow may lose: one subnormal step, or all below the normal range where chips flush to zero.
    floor: float

    @property
    def is_float(self) -> bool:
        return self.unit > 0


FORMATS = {
    form.name: form
    for form in (
        Format("float16", 2, 2.0**-11, 65504.0, 2.0**-24),
        Format("bfloat16", 2, 2.0**-8, (2 - 2.0**-7) * 2.0**127, 2.0**-126),
        Format("float32", 4, 2.0**-24, (2 - 2.0**-23) * 2.0**127, 2.0**-126),
        Format("float8_e4m3fn", 1, 2.0**-4, 448.0, 2.0**-9),
        Format("float8_e5m2", 1, 2.0**-3, 57344.0, 2.0**-16),
        Format("bool", 1, 0.0, 1, 0.0),
        Format("uint8", 1, 0.0, 255, 0.0),
        *(Format(f"int{bits}", bits // 8, 0.0, 2 ** (bits - 1) - 1, 0.0) for bits in (8, 16, 32, 64)),
    )
}
FLOAT32, E4M3 = FORMATS["float32"], FORMATS["float8_e4m3fn"]

_OTHER_NAMES = {
    "float16": "fp16 f16 half",
    "bfloat16": "bf16",
    "float32": "fp32 f32 float",
    "float8_e4m3fn": "e4m3 e4m3fn fp8 fp8_e4m3 float8_e4m3",
    "float8_e5m2": "e5m2 fp8_e5m2",
    "uint8": "u8",
    "int8": "i8",
    "int16": "i16",
    "int32": "i32 int",
    "int64": "i64 long",
}
SPELLINGS = {spelling: name for name, spellings in _OTHER_NAMES.items() for spelling in spellings.split()}


def dtype_name(spelling: object) -> str:
    """Takes `bf16`, `torch.float16` or `T.float32`, as text or as the object."""
    name = str(spelling).strip().lower().rpartition(".")[2]
    name = SPELLINGS.get(name, name)
    if name not in FORMATS:
        raise unknown("dtype", str(spelling), FORMATS)
    return name
