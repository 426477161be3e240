// Package eddy lets you write Eddy plugins as plain functions and structs. docs/plugins/go.md is the guide.
//
// A plugin is a main package that registers its functions in init. Each handler takes its record and a
// parameters struct, whose fields are the node's config, apart from those with one of these tags:
//
//	`eddy:"key"`      string or []byte
//	`eddy:"time"`     time.Time, or *time.Time if records may have none
//	`eddy:"headers"`  Headers
//	`eddy:"now"`      time.Time, the wall clock, in a process
//	`eddy:"timers"`   *Timers, in a process
//	`eddy:"shared"`   the state that Broadcast handlers update, in a process; only read it
//	`eddy:"state"`    *MapState, *SetState or *ListState, in a process
//	`eddy:"window"`   Window, or *Window if it may have no bounds, in an aggregate's finish
//
// A handler returns a record, nothing (None), zero or one (*T), many ([]T), or those inside Keyed, Timed,
// WithHeaders, Entry or a struct of `port:"name"` fields. An error fails that one record.
package eddy

import (
	"reflect"
	"slices"
	"time"
)

// None is the parameters of a handler that has none, the output of one that gives nothing, or an empty memo.
type None = struct{}

// An Enum is a string type that has only these values.
type Enum interface{ Variants() []string }

// JSON is any type that encoding/json handles, carried as JSON text. It serves as a whole record or as a field.
// The plugin does the parsing, which is slower than a plain struct, and `eddy check` cannot see inside.
type JSON[T any] struct{ Value T }

// An Entry is a record that may have no value, as on a compacted Kafka topic. It serves as an input and as an
// output. A tombstone is an error for a handler whose input is not an Entry.
type Entry[T any] struct {
	Value     T
	Tombstone bool
}

// Keyed is output with a new key.
type Keyed[T any] struct {
	Value T
	Key   string
}

// Timed is output with a new event time.
type Timed[T any] struct {
	Value T
	Time  time.Time
}

// WithHeaders is output with these headers in place of the inherited ones.
type WithHeaders[T any] struct {
	Value   T
	Headers Headers
}

// A wrapper is one of this package's generic structs. Its first field is what it wraps.
type wrapper interface{ wrapperKind() wrapperKind }

type wrapperKind int

const (
	notWrapper wrapperKind = iota
	jsonWrapper
	entryWrapper
	keyedWrapper
	timedWrapper
	headersWrapper
	nextWrapper
	replyWrapper
)

func (JSON[T]) wrapperKind() wrapperKind        { return jsonWrapper }
func (Entry[T]) wrapperKind() wrapperKind       { return entryWrapper }
func (Keyed[T]) wrapperKind() wrapperKind       { return keyedWrapper }
func (Timed[T]) wrapperKind() wrapperKind       { return timedWrapper }
func (WithHeaders[T]) wrapperKind() wrapperKind { return headersWrapper }
func (Next[T]) wrapperKind() wrapperKind        { return nextWrapper }
func (Reply[T]) wrapperKind() wrapperKind       { return replyWrapper }

func wrapperOf(t reflect.Type) wrapperKind {
	if t.Kind() == reflect.Struct {
		if w, ok := reflect.Zero(t).Interface().(wrapper); ok {
			return w.wrapperKind()
		}
	}
	return notWrapper
}

// A Header is one named value.
type Header struct {
	Name  string
	Value []byte
}

// Headers are in order, and a name may repeat.
type Headers []Header

// Get returns the last value with this name.
func (h Headers) Get(name string) (value string, ok bool) {
	for _, header := range slices.Backward(h) {
		if header.Name == name {
			return string(header.Value), true
		}
	}
	return "", false
}

// With returns a copy in which the name has only this value, placed last.
func (h Headers) With(name, value string) Headers {
	others := slices.DeleteFunc(slices.Clone(h), func(header Header) bool { return header.Name == name })
	return append(others, Header{name, []byte(value)})
}

// A Window holds Start and the times up to, but not including, End.
type Window struct{ Start, End time.Time }

// A Clock is what a timer waits for.
type Clock uint8

const (
	// EventClock fires when the watermark passes the time, so a replay gives the same output.
	EventClock Clock = 1
	// WallClock fires when the host's clock passes the time.
	WallClock Clock = 2
)

// A Timer belongs to a key, which has at most one for each clock and time.
type Timer struct {
	Clock Clock
	At    time.Time
}

// Timers sets and cancels the current key's timers. A unit test can pass new(Timers).
type Timers struct{ changes []timerChange }

type timerChange struct {
	row    uint32
	clock  Clock
	at     int64
	cancel bool
}

// Set starts a timer.
func (t *Timers) Set(clock Clock, at time.Time) {
	t.changes = append(t.changes, timerChange{clock: clock, at: at.UnixMicro()})
}

// Cancel stops a timer, if there is one.
func (t *Timers) Cancel(clock Clock, at time.Time) {
	t.changes = append(t.changes, timerChange{clock: clock, at: at.UnixMicro(), cancel: true})
}

// Pending returns, for unit tests, the timers that were set through t and not cancelled since.
func (t *Timers) Pending() []Timer {
	var pending []Timer
	for _, change := range t.changes {
		timer := Timer{change.clock, fromMicros(change.at)}
		pending = slices.DeleteFunc(pending, func(other Timer) bool { return other == timer })
		if !change.cancel {
			pending = append(pending, timer)
		}
	}
	return pending
}

func fromMicros(micros int64) time.Time { return time.UnixMicro(micros).UTC() }
