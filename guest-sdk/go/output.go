package eddy

import (
	"encoding/binary"
	"reflect"
	"slices"
	"time"
	"unsafe"
)

// An emitter sends the value at `at`, of the type that it was made for, to the sink.
type emitter func(s *sink, at unsafe.Pointer) error

type namedPort struct {
	name string
	port *port
}

var headersLayout, _ = layoutOf(reflect.TypeFor[Headers]())

// An output holds what a handler has just returned.
type output[T any] struct {
	value T
	emit  emitter
	// Set if T is one typed record on the first port. That is most output, and each call saved is about 10 ns.
	plain layout
}

func newOutput[T any](f *function) *output[T] {
	t := reflect.TypeFor[T]()
	out := &output[T]{emit: f.emitterOf(t, "")}
	if len(f.outputs) > 0 && f.outputs[0].name == "" {
		if first := f.outputs[0].port; first.typ == t && first.encoding == postcardEncoding {
			out.plain = first.layout
		}
	}
	return out
}

// send emits the value, unless the handler also returned an error.
func (o *output[T]) send(s *sink, err error) error {
	if err != nil {
		return err
	}
	if o.plain == nil {
		return o.emit(s, unsafe.Pointer(&o.value))
	}
	data, err := o.plain.encode(s.values.data, unsafe.Pointer(&o.value))
	if err == nil {
		s.values.data, s.rows = data, append(s.rows, s.row)
		s.values.endCell()
	}
	return err
}

// emitterOf declares the ports and columns that a type can write, with name as the port of its plain records.
func (f *function) emitterOf(t reflect.Type, name string) emitter {
	switch {
	case t == reflect.TypeFor[None]():
		return func(*sink, unsafe.Pointer) error { return nil }
	case t == reflect.TypeFor[Request]():
		if f.role != "lookup" {
			panicf("%s is not a lookup, so it cannot return a request", f.name)
		}
		return func(s *sink, at unsafe.Pointer) error { return s.ask((*Request)(at)) }
	case t.Kind() == reflect.Pointer:
		inner := f.emitterOf(t.Elem(), name)
		return func(s *sink, at unsafe.Pointer) error {
			if value := *(*unsafe.Pointer)(at); value != nil {
				return inner(s, value)
			}
			return nil
		}
	case t.Kind() == reflect.Slice && !isBytes(t):
		inner := f.emitterOf(t.Elem(), name)
		return func(s *sink, at unsafe.Pointer) (err error) {
			list := reflect.NewAt(t, at).Elem()
			for i := 0; i < list.Len() && err == nil; i++ {
				err = inner(s, list.Index(i).Addr().UnsafePointer())
			}
			return err
		}
	case wrapperOf(t) != notWrapper && wrapperOf(t) != jsonWrapper:
		return f.wrapperEmitter(t, name)
	case isPorts(t):
		return f.portsEmitter(t)
	}
	p := portOf(t)
	return f.onPort(name, p, func(s *sink, at unsafe.Pointer) error { return s.push(p, at) })
}

// onPort declares a port, and directs emit's outputs to it.
func (f *function) onPort(name string, p *port, emit emitter) emitter {
	index := slices.IndexFunc(f.outputs, func(other namedPort) bool { return other.name == name })
	if index < 0 {
		index, f.outputs = len(f.outputs), append(f.outputs, namedPort{name, p})
	} else if other := f.outputs[index].port; !reflect.DeepEqual(other.describe(), p.describe()) {
		panicf("%s gives both %v and %v on one port; return a struct of `port` fields", f.name, other.typ, p.typ)
	}
	if index == 0 {
		return emit
	}
	cell := []byte{byte(index)}
	return func(s *sink, at unsafe.Pointer) error { return s.with(portColumn, cell, emit, at) }
}

func (f *function) wrapperEmitter(t reflect.Type, name string) emitter {
	inner, second := f.emitterOf(t.Field(0).Type, name), t.Field(1).Offset
	writing := func(column int, cell func(field unsafe.Pointer) []byte) emitter {
		f.writes[column] = true
		return func(s *sink, at unsafe.Pointer) error { return s.with(column, cell(unsafe.Add(at, second)), inner, at) }
	}
	switch wrapperOf(t) {
	case keyedWrapper:
		return writing(keyColumn, func(key unsafe.Pointer) []byte { return append([]byte{1}, *(*string)(key)...) })
	case timedWrapper:
		return writing(timeColumn, func(at unsafe.Pointer) []byte {
			return binary.LittleEndian.AppendUint64(nil, uint64((*time.Time)(at).UnixMicro()))
		})
	case headersWrapper:
		return writing(headersColumn, func(headers unsafe.Pointer) []byte {
			cell, _ := headersLayout.encode(nil, headers) // Strings and bytes cannot fail.
			return cell
		})
	case entryWrapper:
		f.writes[tombstoneColumn] = true
		bury := f.onPort(name, portOf(t.Field(0).Type), func(s *sink, _ unsafe.Pointer) error {
			s.values.endCell()
			s.noteOutput()
			return nil
		})
		return func(s *sink, at unsafe.Pointer) error {
			if *(*bool)(unsafe.Add(at, second)) {
				return s.with(tombstoneColumn, []byte{1}, bury, at)
			}
			return inner(s, at)
		}
	case nextWrapper:
		ask := f.emitterOf(t.Field(1).Type, name)
		return func(s *sink, at unsafe.Pointer) error {
			if request := unsafe.Add(at, second); *(**Request)(request) != nil {
				return ask(s, request)
			}
			return inner(s, at)
		}
	}
	panicf("a handler cannot return %v", t)
	return nil
}

func isPorts(t reflect.Type) bool {
	if t.Kind() != reflect.Struct || t.NumField() == 0 {
		return false
	}
	_, tagged := t.Field(0).Tag.Lookup("port")
	return tagged
}

func (f *function) portsEmitter(t reflect.Type) emitter {
	emitters, offsets := make([]emitter, t.NumField()), make([]uintptr, t.NumField())
	for i := range emitters {
		field := t.Field(i)
		name, tagged := field.Tag.Lookup("port")
		if !tagged {
			panicf("the field %s of %v needs a `port` tag, as the first has", field.Name, t)
		}
		emitters[i], offsets[i] = f.emitterOf(field.Type, name), field.Offset
	}
	return func(s *sink, at unsafe.Pointer) (err error) {
		for i := 0; i < len(emitters) && err == nil; i++ {
			err = emitters[i](s, unsafe.Add(at, offsets[i]))
		}
		return err
	}
}
