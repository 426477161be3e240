package eddy

import (
	"errors"
	"reflect"
	"unsafe"
)

// A port is how a type travels as a whole record.
type port struct {
	encoding encoding
	typ      reflect.Type
	layout   layout
	schema   any
}

type encoding uint8

const (
	postcardEncoding encoding = iota
	textEncoding
	bytesEncoding
	jsonEncoding
)

func portOf(t reflect.Type) *port {
	p := typedPort(t)
	switch p.schema {
	case "string":
		p.encoding = textEncoding
	case "bytes":
		p.encoding = bytesEncoding
	case "json":
		p.encoding, p.typ = jsonEncoding, p.layout[0].typ
	}
	return p
}

func typedPort(t reflect.Type) *port {
	parts, schema := layoutOf(t)
	return &port{typ: t, layout: parts, schema: schema}
}

func (p *port) describe() object {
	if p.encoding == postcardEncoding {
		return object{"encoding": "postcard", "schema": p.schema}
	}
	return object{"encoding": [...]string{textEncoding: "text", bytesEncoding: "bytes", jsonEncoding: "json"}[p.encoding]}
}

func (p *port) decode(cell string, at unsafe.Pointer) (err error) {
	switch p.encoding {
	case postcardEncoding:
		_, err = p.layout.decode(cell, at)
	case textEncoding:
		*(*string)(at) = cell
	case bytesEncoding:
		*(*[]byte)(at) = []byte(cell)
	case jsonEncoding:
		err = decodeJSON(cell, p.typ, at)
	}
	return err
}

func (p *port) encode(out []byte, at unsafe.Pointer) ([]byte, error) {
	switch p.encoding {
	case postcardEncoding:
		return p.layout.encode(out, at)
	case textEncoding:
		return append(out, *(*string)(at)...), nil
	case bytesEncoding:
		return append(out, *(*[]byte)(at)...), nil
	default:
		text, err := encodeJSON(p.typ, at)
		return append(out, text...), err
	}
}

// An input reads rows into one reused value.
type input[T any] struct {
	value T
	port  *port
	// Set if T is an Entry.
	tombstone *bool
}

func newInput[T any](f *function) *input[T] {
	in, t := new(input[T]), reflect.TypeFor[T]()
	if wrapperOf(t) == entryWrapper {
		f.reads[tombstoneColumn] = true
		in.tombstone = (*bool)(unsafe.Add(unsafe.Pointer(&in.value), t.Field(1).Offset))
		t = t.Field(0).Type
	}
	if t.Kind() == reflect.Pointer {
		panicf("a handler takes its input by value, not as %v", t)
	}
	in.port = portOf(t)
	return in
}

// newRecordInput is newInput for the function's own records.
func newRecordInput[T any](f *function) *input[T] {
	in := newInput[T](f)
	if described := in.port.describe(); f.manifest["input"] == nil {
		f.manifest["input"] = described
	} else if !reflect.DeepEqual(f.manifest["input"], described) {
		panicf("the handlers of %s must take the same type of record", f.name)
	}
	return in
}

var errTombstone = errors.New("the record is a tombstone, and this handler takes no eddy.Entry")

func (in *input[T]) read(b *batch, row int) error {
	if b.extra[tombstoneColumn].ends != nil && b.extra[tombstoneColumn].cell(row) != "" {
		if in.tombstone == nil {
			return errTombstone
		}
		in.value = *new(T)
		*in.tombstone = true
		return nil
	}
	if in.tombstone != nil {
		*in.tombstone = false
	}
	if in.port.encoding == postcardEncoding {
		_, err := in.port.layout.decode(b.values.cell(row), unsafe.Pointer(&in.value))
		return err
	}
	return in.port.decode(b.values.cell(row), unsafe.Pointer(&in.value))
}

// A stateCodec reads and writes a state, a memo or an accumulator, for which an empty cell is the default.
type stateCodec struct {
	*port
	initial string
}

func stateCodecOf(t reflect.Type) stateCodec {
	p, initial := typedPort(t), reflect.New(t)
	applyDefaults(initial.Elem())
	encoded, err := p.encode(nil, initial.UnsafePointer())
	if err != nil {
		panicf("the default of %v: %v", p.typ, err)
	}
	return stateCodec{p, string(encoded)}
}

func (c *stateCodec) load(cell string, at unsafe.Pointer) error {
	if cell == "" {
		cell = c.initial
	}
	_, err := c.layout.decode(cell, at)
	return err
}
