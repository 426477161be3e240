package eddy

import (
	"fmt"
	"math/bits"
	"strconv"
	"strings"
)

// The codec avoids math/big, so that the linker omits that package from a plugin with no decimal arithmetic.
type uint128 struct{ high, low uint64 }

// magnitudeLimit is 10^38.
var magnitudeLimit = uint128{0x4b3b4ca85a86c47a, 0x098a224000000000}

func (u uint128) isLess(other uint128) bool {
	return u.high < other.high || u.high == other.high && u.low < other.low
}

func (u uint128) add(other uint128) uint128 {
	low, carry := bits.Add64(u.low, other.low, 0)
	return uint128{u.high + other.high + carry, low}
}

func (u uint128) subtract(other uint128) uint128 {
	low, borrow := bits.Sub64(u.low, other.low, 0)
	return uint128{u.high - other.high - borrow, low}
}

func (u uint128) shiftRight(bitCount uint) uint128 {
	return uint128{u.high >> bitCount, u.low>>bitCount | u.high<<(64-bitCount)}
}

// appendDigit sets u to u * 10 + digit, and returns false if that has more than 38 digits.
func (u *uint128) appendDigit(digit byte) bool {
	mayFit := u.high <= magnitudeLimit.high/10
	carry, low := bits.Mul64(u.low, 10)
	*u = uint128{u.high*10 + carry, low}.add(uint128{low: uint64(digit)})
	return mayFit && u.isLess(magnitudeLimit)
}

// removeDigit divides u by 10, and returns the remainder.
func (u *uint128) removeDigit() byte {
	low, remainder := bits.Div64(u.high%10, u.low, 10)
	*u = uint128{u.high / 10, low}
	return byte(remainder)
}

// A decimalCodec reads and writes the postcard of one decimal type: its unscaled value, in zigzag and LEB128.
type decimalCodec struct {
	precision, scale uint8
	maxMagnitude     uint128
}

// newDecimalCodec takes the text of a `decimal` tag.
func newDecimalCodec(tag string) *decimalCodec {
	precisionText, scaleText, _ := strings.Cut(tag, ",")
	precision, precisionErr := strconv.ParseUint(strings.TrimSpace(precisionText), 10, 8)
	scale, scaleErr := strconv.ParseUint(strings.TrimSpace(scaleText), 10, 8)
	if precisionErr != nil || scaleErr != nil || precision < 1 || precision > maxPrecision || scale > precision {
		panicf("the tag `decimal:%q` needs a precision from 1 to 38 and a scale up to that, as in \"12,2\"", tag)
	}
	codec := &decimalCodec{precision: uint8(precision), scale: uint8(scale)}
	for range precision {
		codec.maxMagnitude.appendDigit(9)
	}
	return codec
}

func (c *decimalCodec) describe() object {
	return object{"decimal": object{"precision": c.precision, "scale": c.scale}}
}

func (c *decimalCodec) decode(in string, value *Decimal) (rest string, err error) {
	var zigzag uint128
	for index := 0; index < len(in); index++ {
		// A shift by 64 or more gives 0, and so does one whose count has wrapped around.
		group, shift := uint64(in[index]&0x7f), uint(7*index)
		zigzag.low |= group << shift
		zigzag.high |= group>>(64-shift) | group<<(shift-64)
		if in[index] < 0x80 {
			sign := uint128{low: zigzag.low & 1}
			*value = Decimal{zigzag.shiftRight(1).add(sign), sign.low == 1, c.scale}
			return in[index+1:], nil
		}
	}
	return "", errTruncated
}

func (c *decimalCodec) encode(out []byte, value Decimal) ([]byte, error) {
	if !value.rescale(c.scale) || c.maxMagnitude.isLess(value.magnitude) {
		return out, fmt.Errorf("%v is not a number that decimal(%d,%d) holds exactly", value, c.precision, c.scale)
	}
	zigzag := value.magnitude.add(value.magnitude)
	if value.isNegative {
		zigzag = zigzag.subtract(uint128{low: 1})
	}
	for ; zigzag.high != 0 || zigzag.low >= 0x80; zigzag = zigzag.shiftRight(7) {
		out = append(out, byte(zigzag.low)|0x80)
	}
	return append(out, byte(zigzag.low)), nil
}
