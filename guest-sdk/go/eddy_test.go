package eddy

import (
	"errors"
	"fmt"
	"math/rand"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/quick"
	"unsafe"
)

type sample struct {
	Tiny   int8
	Small  *int16
	Big    int64
	Huge   uint64
	Ratio  float32
	Words  []string
	Counts map[string]uint32
	Nested []struct {
		Flag  bool
		Value float64
		Blob  []byte
	}
}

func encodeSample(t *testing.T, value sample) string {
	encoded, err := typedPort(reflect.TypeFor[sample]()).encode(nil, unsafe.Pointer(&value))
	if err != nil {
		t.Fatal(err)
	}
	return string(encoded)
}

func TestValuesHavePostcardsBytes(t *testing.T) {
	small := int16(-65)
	got := encodeSample(t, sample{-1, &small, -2, 128, 1, []string{"hé"}, map[string]uint32{"k": 300, "a": 0}, nil})
	want := "\xff\x01\x81\x01\x03\x80\x01\x00\x00\x80\x3f\x01\x03hé\x02\x01a\x00\x01k\xac\x02\x00"
	if got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
	for cut := range len(want) {
		if typedPort(reflect.TypeFor[sample]()).decode(want[:cut], unsafe.Pointer(new(sample))) == nil {
			t.Errorf("decoded the first %d bytes", cut)
		}
	}
}

func TestDecodingOverwritesWhatWasThere(t *testing.T) {
	comesBack := func(value, reused sample) bool {
		encoded := encodeSample(t, value)
		err := typedPort(reflect.TypeFor[sample]()).decode(encoded, unsafe.Pointer(&reused))
		return err == nil && encodeSample(t, reused) == encoded && reused.Big == value.Big
	}
	if err := quick.Check(comesBack, &quick.Config{Rand: rand.New(rand.NewSource(7))}); err != nil {
		t.Fatal(err)
	}
}

func TestFieldNamesAreInSnakeCase(t *testing.T) {
	for name, want := range map[string]string{
		"ID": "id", "IDs": "ids", "UserID": "user_id", "HTTPStatus": "http_status", "P99": "p99", "Is_OK": "is_ok",
	} {
		if got := fieldName(reflect.StructField{Name: name}); got != want {
			t.Errorf("%s gave %s", name, got)
		}
	}
}

type tree struct{ Children []tree }

func TestTypesWithNoSchemaAreRejected(t *testing.T) {
	for want, typ := range map[string]reflect.Type{
		"contains itself": reflect.TypeFor[tree](),
		"eddy.JSON":       reflect.TypeFor[map[int]string](),
		"not exported":    reflect.TypeFor[struct{ count int }](),
		"the default of": reflect.TypeFor[struct {
			Count int `default:"many"`
		}](),
	} {
		t.Run(want, func(t *testing.T) {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, want) {
					t.Errorf("got %s", got)
				}
			}()
			layoutOf(typ)
		})
	}
}

type gauge struct {
	Value uint8 `default:"1"`
}

func TestOnlyChangedStatesAreReported(t *testing.T) {
	f := Process("set", func(state *gauge, value uint8, _ None) (None, error) {
		state.Value = value
		return None{}, nil
	}).instantiate()
	var s sink
	f.process.run(&events{
		records: &batch{values: cells{"\x01\x05\x05\x01\x07", []uint32{1, 2, 3, 4, 5}}},
		kinds:   slices.Repeat([]byte{reportBit}, 5),
		slots:   []uint32{0, 0, 0, 0, 1},
		states:  cells{"\x07", []uint32{0, 1}},
	}, &s)
	// The return to the default is an empty cell.
	if !slices.Equal(s.stateRows, []uint32{1, 3}) || s.states.cell(0) != "\x05" || s.states.cell(1) != "" {
		t.Fatalf("reported %v for the rows %v", s.states, s.stateRows)
	}
}

type positive struct{ Limit uint8 }

func (p *positive) Validate() error {
	if p.Limit == 0 {
		return errors.New("limit must be above 0")
	}
	return nil
}

func TestConfigIsValidated(t *testing.T) {
	Trigger("over", func(value uint8, p positive) (bool, error) { return value > p.Limit, nil })
	if _, err := open("over", "\x00"); err == nil {
		t.Error("accepted 0")
	}
	if _, err := open("over", "\x01"); err != nil {
		t.Error(err)
	}
}

func TestRequestsEscapeData(t *testing.T) {
	if got := Get("/users?v=1").Segment("a/b c").Query("q", "x&y").Path; got != "/users/a%2Fb%20c?v=1&q=x%26y" {
		t.Fatal(got)
	}
}
