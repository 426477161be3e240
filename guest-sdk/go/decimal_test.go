package eddy

import (
	"math/big"
	"math/rand"
	"reflect"
	"strings"
	"testing"
	"time"
	"unsafe"
)

func mustParseDecimal(text string) Decimal {
	value, err := ParseDecimal(text)
	must(err)
	return value
}

func TestDecimalMatchesBigRat(t *testing.T) {
	random, codec := rand.New(rand.NewSource(1)), newDecimalCodec("38,10")
	createDecimal := func() (Decimal, *big.Rat) {
		limit := new(big.Int).Exp(big.NewInt(10), big.NewInt(random.Int63n(39)), nil)
		unscaled := new(big.Int).Rand(random, limit)
		fraction := new(big.Rat).SetFrac(unscaled, big.NewInt([]int64{1e10, -1e10}[random.Intn(2)]))
		return mustParseDecimal(fraction.FloatString(10)), fraction
	}
	for range 2000 {
		left, leftFraction := createDecimal()
		right, rightFraction := createDecimal()
		expected, expectedErr := ParseDecimal(new(big.Rat).Add(leftFraction, rightFraction).FloatString(10))
		if sum, err := left.Add(right); sum != expected || (err == nil) != (expectedErr == nil) {
			t.Fatalf("%v + %v gave %v, %v", left, right, sum, err)
		}
		if left.String() != leftFraction.FloatString(10) || left.Cmp(right) != leftFraction.Cmp(rightFraction) {
			t.Fatalf("%v is formatted incorrectly, or compares incorrectly with %v", left, right)
		}
		var decoded Decimal
		encoded, err := codec.encode(nil, left)
		must(err)
		if rest, err := codec.decode(string(encoded), &decoded); decoded != left || rest != "" || err != nil {
			t.Fatalf("%v was decoded as %v, %v", left, decoded, err)
		}
	}
}

func TestDecimalRoundsHalfAwayFromZero(t *testing.T) {
	product, _ := NewDecimal(-5, 2).Mul(NewDecimal(5, 1), 2)
	quotient, _ := NewDecimal(2, 0).Div(NewDecimal(-3, 1), 2)
	if product.String() != "-0.03" || quotient.String() != "-6.67" {
		t.Errorf("got %v and %v", product, quotient)
	}
	for _, text := range []string{"", "-", "1e2", "1.2.3", "1" + strings.Repeat("0", 38), strings.Repeat("9", 60)} {
		if _, err := ParseDecimal(text); err == nil {
			t.Errorf("accepted %q", text)
		}
	}
}

type invoice struct {
	Total Decimal `decimal:"6,2" default:"-0.65"`
	Due   Date    `default:"1969-12-31"`
}

func TestDecimalFieldIsExactOrRejected(t *testing.T) {
	value, port := Default[invoice](), typedPort(reflect.TypeFor[invoice]())
	if encoded, err := port.encode(nil, unsafe.Pointer(&value)); string(encoded) != "\x81\x01\x01" || err != nil {
		t.Errorf("encoded %x, %v", encoded, err)
	}
	for text, isValid := range map[string]bool{"9999.990": true, "1": true, "1.005": false, "-10000": false} {
		value.Total = mustParseDecimal(text)
		if _, err := port.encode(nil, unsafe.Pointer(&value)); (err == nil) != isValid {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestDateConvertsBetweenDaysTimesAndText(t *testing.T) {
	date, err := ParseDate("2024-02-29")
	if err != nil || date.UnixDays() != 19_782 || date.AddDays(1) != NewDate(2024, time.March, 1) {
		t.Errorf("got %v, %v", date, err)
	}
	if text := DateOf(fromMicros(-1)).String(); text != "1969-12-31" {
		t.Error(text)
	}
}
