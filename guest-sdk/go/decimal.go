package eddy

import (
	"fmt"
	"math/big"
	"slices"
	"strings"
)

const maxPrecision = 38

// A Decimal is an exact number of up to 38 digits. The zero value is 0. Compare two with Cmp, because == also compares
// their scales.
//
// A field's tag gives its precision and scale, as in `decimal:"12,2"`, and the default is 18,3. A value that would
// overflow its field or be rounded fails the record. The methods that take a scale round half away from zero.
type Decimal struct {
	magnitude  uint128
	isNegative bool
	scale      uint8
}

// NewDecimal returns unscaled / 10^scale.
func NewDecimal(unscaled int64, scale uint8) Decimal {
	if unscaled < 0 {
		return Decimal{uint128{low: -uint64(unscaled)}, true, scale}
	}
	return Decimal{uint128{low: uint64(unscaled)}, false, scale}
}

// ParseDecimal reads text such as "-12.50".
func ParseDecimal(text string) (Decimal, error) {
	digits, isNegative := strings.CutPrefix(text, "-")
	integer, fraction, _ := strings.Cut(digits, ".")
	magnitude, isValid := uint128{}, integer != "" && len(fraction) <= maxPrecision
	for _, digit := range []byte(integer + fraction) {
		isValid = isValid && '0' <= digit && digit <= '9' && magnitude.appendDigit(digit-'0')
	}
	if !isValid {
		return Decimal{}, fmt.Errorf("%.100q is not a decimal of up to %d digits", text, maxPrecision)
	}
	return Decimal{magnitude, isNegative && magnitude != uint128{}, uint8(len(fraction))}, nil
}

func (d Decimal) String() string {
	var text []byte
	for digitCount := 0; d.magnitude != (uint128{}) || digitCount <= int(d.scale); digitCount++ {
		if digitCount > 0 && digitCount == int(d.scale) {
			text = append(text, '.')
		}
		text = append(text, '0'+d.magnitude.removeDigit())
	}
	if d.isNegative {
		text = append(text, '-')
	}
	slices.Reverse(text)
	return string(text)
}

// MarshalJSON writes a number with all its digits.
func (d Decimal) MarshalJSON() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalJSON reads a number with no exponent, or a string that holds one.
func (d *Decimal) UnmarshalJSON(text []byte) (err error) {
	if string(text) != "null" {
		*d, err = ParseDecimal(strings.Trim(string(text), `"`))
	}
	return err
}

// Add returns d + other, with the larger of their scales.
func (d Decimal) Add(other Decimal) (Decimal, error) {
	scale := max(d.scale, other.scale)
	if !d.rescale(scale) || !other.rescale(scale) {
		return roundToScale(new(big.Rat).Add(d.Rat(), other.Rat()), scale)
	}
	if d.magnitude.isLess(other.magnitude) {
		d, other = other, d
	}
	if d.isNegative != other.isNegative {
		d.magnitude = d.magnitude.subtract(other.magnitude)
		d.isNegative = d.isNegative && d.magnitude != uint128{}
	} else if d.magnitude = d.magnitude.add(other.magnitude); !d.magnitude.isLess(magnitudeLimit) {
		return Decimal{}, fmt.Errorf("the sum %v has more than %d digits", d, maxPrecision)
	}
	return d, nil
}

// Sub returns d - other, with the larger of their scales.
func (d Decimal) Sub(other Decimal) (Decimal, error) { return d.Add(other.Neg()) }

// Neg returns -d.
func (d Decimal) Neg() Decimal {
	d.isNegative = !d.isNegative && d.magnitude != uint128{}
	return d
}

// Mul returns d * factor, rounded to scale.
func (d Decimal) Mul(factor Decimal, scale uint8) (Decimal, error) {
	return roundToScale(new(big.Rat).Mul(d.Rat(), factor.Rat()), scale)
}

// Div returns d / divisor, rounded to scale.
func (d Decimal) Div(divisor Decimal, scale uint8) (Decimal, error) {
	if divisor.magnitude == (uint128{}) {
		return Decimal{}, fmt.Errorf("cannot divide %v by zero", d)
	}
	return roundToScale(new(big.Rat).Quo(d.Rat(), divisor.Rat()), scale)
}

// Round returns d with exactly scale digits after the point.
func (d Decimal) Round(scale uint8) (Decimal, error) { return roundToScale(d.Rat(), scale) }

// Cmp returns -1, 0 or 1.
func (d Decimal) Cmp(other Decimal) int {
	difference, err := d.Sub(other)
	switch {
	case err != nil:
		return d.Rat().Cmp(other.Rat())
	case difference.isNegative:
		return -1
	case difference.magnitude == uint128{}:
		return 0
	}
	return 1
}

// Rat returns d as a fraction.
func (d Decimal) Rat() *big.Rat {
	fraction, _ := new(big.Rat).SetString(d.String())
	return fraction
}

func roundToScale(value *big.Rat, scale uint8) (Decimal, error) {
	return ParseDecimal(value.FloatString(int(scale)))
}

// rescale changes the scale of d. It returns false, and leaves d unchanged, if that would overflow or round.
func (d *Decimal) rescale(scale uint8) bool {
	magnitude := d.magnitude
	for current := d.scale; current < scale; current++ {
		if !magnitude.appendDigit(0) {
			return false
		}
	}
	for current := d.scale; current > scale; current-- {
		if magnitude.removeDigit() != 0 {
			return false
		}
	}
	d.magnitude, d.scale = magnitude, scale
	return true
}
