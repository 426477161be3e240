package eddy

import (
	"errors"
	"reflect"
	"slices"
	"time"
	"unsafe"
)

// A Validator is a parameters struct that checks the node's config, before any record. It may also prepare
// fields tagged `json:"-"`, such as a compiled regular expression.
type Validator interface{ Validate() error }

// params holds a handler's parameters: the config, set once, and the fields that are filled for each row.
type params[P any] struct {
	value   P
	fillers []filler
}

type filler func(b *batch, row int, s *sink) error

// The tags that each kind of handler may use.
var (
	recordTags  = []string{"key", "time", "headers"}
	processTags = []string{"key", "time", "headers", "now", "timers", "shared", "state"}
	finishTags  = []string{"key", "window"}
)

func newParams[P any](f *function, allowed []string) *params[P] {
	p, t := new(params[P]), reflect.TypeFor[P]()
	if t.Kind() != reflect.Struct {
		panicf("a handler's last parameter is a struct, or eddy.None, and not %v", t)
	}
	for _, field := range fieldsOf(t) {
		at := unsafe.Add(unsafe.Pointer(&p.value), field.Offset)
		switch tag := field.Tag.Get("eddy"); {
		case tag == "":
			f.addConfig(field, at)
		case tag == "state" && slices.Contains(allowed, tag):
			p.fillers = append(p.fillers, f.addCollection(field, reflect.NewAt(field.Type, at)))
		case slices.Contains(allowed, tag):
			p.fillers = append(p.fillers, f.fillerOf(tag, reflect.NewAt(field.Type, at)))
		default:
			panicf("the field %s of %v is tagged `eddy:%q`; this handler can take %q", field.Name, t, tag, allowed)
		}
	}
	if validator, ok := any(&p.value).(Validator); ok {
		f.validators = append(f.validators, validator)
	}
	return p
}

func (p *params[P]) fill(b *batch, row int, s *sink) error {
	for _, fill := range p.fillers {
		if err := fill(b, row, s); err != nil {
			return err
		}
	}
	return nil
}

var (
	errNoTime   = errors.New("the record has no event time; set `time` on its source")
	errNoBounds = errors.New("this window has no bounds in time")
)

// fillerOf makes the filler for the field that pointer points to.
func (f *function) fillerOf(tag string, pointer reflect.Value) filler {
	if tag == "shared" {
		shared := f.sharedState(pointer.Type().Elem())
		shared.copies = append(shared.copies, pointer.UnsafePointer())
		return func(*batch, int, *sink) error { return nil }
	}
	if timers, ok := pointer.Interface().(**Timers); ok && tag == "timers" {
		f.setsTimers = true
		return func(_ *batch, _ int, s *sink) error {
			*timers = &s.timers
			return nil
		}
	}

	var set func(cell string) error
	isTime := tag == "time" || tag == "now"
	switch field := pointer.Interface().(type) {
	case *string:
		set = setIf(tag == "key", func(cell string) error { *field = cell; return nil })
	case *[]byte:
		set = setIf(tag == "key", func(cell string) error { *field = []byte(cell); return nil })
	case *time.Time:
		set = setIf(isTime, required(field, readTime, errNoTime))
	case **time.Time:
		set = setIf(isTime, optional(field, readTime))
	case *Window:
		set = setIf(tag == "window", required(field, readWindow, errNoBounds))
	case **Window:
		set = setIf(tag == "window", optional(field, readWindow))
	case *Headers:
		set = setIf(tag == "headers", func(cell string) (err error) {
			if *field = nil; cell != "" {
				_, err = headersLayout.decode(cell, unsafe.Pointer(field))
			}
			return err
		})
	}
	if set == nil {
		panicf("a field tagged `eddy:%q` cannot be %v", tag, pointer.Type().Elem())
	}
	column := slices.Index(columnNames[:], tag)
	f.reads[column] = true
	return func(b *batch, row int, _ *sink) error { return set(b.extraCell(column, row)) }
}

func setIf(fits bool, set func(string) error) func(string) error {
	if fits {
		return set
	}
	return nil
}

func required[T any](field *T, read func(string) (T, bool), absent error) func(string) error {
	return func(cell string) error {
		var ok bool
		if *field, ok = read(cell); !ok {
			return absent
		}
		return nil
	}
}

func optional[T any](field **T, read func(string) (T, bool)) func(string) error {
	return func(cell string) error {
		*field = nil
		if value, ok := read(cell); ok {
			*field = &value
		}
		return nil
	}
}

func readTime(cell string) (time.Time, bool) {
	if len(cell) != 8 {
		return time.Time{}, false
	}
	return fromMicros(readMicros(cell)), true
}

func readWindow(cell string) (Window, bool) {
	if len(cell) != 16 {
		return Window{}, false
	}
	return Window{fromMicros(readMicros(cell[:8])), fromMicros(readMicros(cell[8:]))}, true
}
