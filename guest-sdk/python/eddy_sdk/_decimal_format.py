"""Converts a `Decimal` to and from its unscaled integer, which is its cell."""

import decimal
from decimal import Context, Decimal, Inexact, InvalidOperation

from ._types import Precision

_PYTHON_DEFAULT_PRECISION = 28
#: The product of two decimals of 38 digits is exact with this many.
_ARITHMETIC_PRECISION = 76


class DecimalFormat:
    def __init__(self, precision: Precision) -> None:
        self._name = f"decimal({precision.digits},{precision.scale})"
        if not (1 <= precision.digits <= 38 and 0 <= precision.scale <= precision.digits):
            raise TypeError(f"{self._name} needs a precision from 1 to 38, and a scale up to that precision")
        self._scale, self._quantum = precision.scale, Decimal(f"1e-{precision.scale}")
        self._context = Context(prec=precision.digits, traps=[Inexact, InvalidOperation])
        # With Python's default, a sum of wide decimals would be rounded with no error.
        for context in (decimal.DefaultContext, decimal.getcontext()):
            if context.prec == _PYTHON_DEFAULT_PRECISION:
                context.prec = _ARITHMETIC_PRECISION

    def to_unscaled(self, value: Decimal) -> int:
        try:
            return int(self._context.quantize(value, self._quantum).scaleb(self._scale, self._context))
        except (ArithmeticError, TypeError, ValueError):
            raise TypeError(f"{value!r:.100} is not a Decimal that {self._name} holds exactly") from None

    def from_unscaled(self, unscaled: int) -> Decimal:
        return Decimal(unscaled).scaleb(-self._scale, self._context)
