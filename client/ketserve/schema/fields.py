"""The kinds of value that requests are made of."""

from typing import Annotated, TypeVar

from pydantic import ConfigDict, Field, GetPydanticSchema

STRICT = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


def one_error(message: str) -> GetPydanticSchema:
    """Makes a union report one error, rather than one for each of its members."""
    settings = {"mode": "left_to_right", "custom_error_type": "wrong_type", "custom_error_message": message}
    return GetPydanticSchema(lambda source, handler: {**handler(source), **settings})


_Item = TypeVar("_Item")
# Without fail_fast, a million bad entries would make a million error objects.
Items = Annotated[list[_Item], Field(fail_fast=True)]
SomeItems = Annotated[list[_Item], Field(fail_fast=True, min_length=1)]
Index = Annotated[int, Field(ge=0)]
Count = Annotated[int, Field(ge=1)]
Bit = Annotated[int, Field(ge=0, le=1)]
QuregId = Annotated[str, Field(min_length=1, max_length=128)]
Seconds = Annotated[float, Field(gt=0, le=1e9)]
Complex = Annotated[
    float | Annotated[Items[float], Field(min_length=2, max_length=2)],
    one_error("Input should be a finite number, or a pair [re, im] of them"),
]
Param = Annotated[float | str, one_error('Input should be a finite number, or an expression such as "pi/2"')]
