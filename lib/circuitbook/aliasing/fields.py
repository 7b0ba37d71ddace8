"""The kinds of value that a setting's fields take. pydantic checks them."""

from functools import cache
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError

from circuitbook.errors import InputError, quoted, unknown

Count = Annotated[int, Field(ge=0, description="a whole number of at least 0")]
Positive = Annotated[int, Field(ge=1, description="a whole number of at least 1")]
Several = Annotated[int, Field(ge=2, description="a whole number of at least 2")]
Share = Annotated[float, Field(ge=0, le=1, description="a number from 0 to 1")]
Rate = Annotated[float, Field(ge=0, le=1e30, description="a number from 0 to 1e+30")]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False, description="a number of at least 0")]
Switch = Annotated[bool, Field(description="True or False")]

_adapter = cache(TypeAdapter)


def check_fields(part: Any) -> None:
    """NumPy's numbers become Python's, which JSON can hold."""
    for name, kind in get_type_hints(type(part), include_extras=True).items():
        if get_origin(kind) not in (Annotated, Literal):
            continue
        value = getattr(part, name)
        try:
            plain = value.item() if isinstance(value, np.number) else value
            object.__setattr__(part, name, _adapter(kind).validate_python(plain, strict=True))
        except ValidationError:
            if get_origin(kind) is Literal:
                raise unknown(name, value, get_args(kind)) from None
            raise InputError(
                f"{name} must be {kind.__metadata__[0].description}, not {quoted(value)}."
            ) from None
