package eddy

import (
	"errors"
	"reflect"
	"unsafe"
)

// A row's kind, as in wit/plugin.wit. Timers' kinds are their clocks.
const (
	recordKind       = 0
	firstControlKind = 3
	reportBit        = 0x80
)

// A ProcessHandler is a further handler of a process function whose state is S.
type ProcessHandler[S any] func(f *function, p *process[S])

// Process registers a function that keeps a state S for each key. A key starts from Default[S](), and a state
// that equals it takes no room.
func Process[S, In, P, Out any](
	name string, record func(*S, In, P) (Out, error), handlers ...ProcessHandler[S],
) *Definition {
	return register(name, "process", func(f *function) {
		p := &process[S]{codec: stateCodecOf(reflect.TypeFor[S]()), steps: make([]step[S], firstControlKind)}
		f.process, f.manifest["state"] = p, p.codec.describe()
		p.steps[recordKind] = newStep(f, newRecordInput[In](f), record)
		for _, add := range handlers {
			add(f, p)
		}
		if f.setsTimers && p.steps[EventClock] == nil {
			panicf("%s sets timers, so it needs eddy.OnTimer", name)
		}
		if f.shared != nil {
			f.manifest["shared"] = f.shared.codec.describe()
			f.shared.set("")
		}
	})
}

// Control handles one kind of control.
func Control[S, C, P any](name string, handler func(*S, C, P) error) ProcessHandler[S] {
	return EmittingControl(name, func(state *S, control C, p P) (None, error) {
		return None{}, handler(state, control, p)
	})
}

// EmittingControl handles one kind of control, and may give records.
func EmittingControl[S, C, P, Out any](name string, handler func(*S, C, P) (Out, error)) ProcessHandler[S] {
	return newKeyedHandler(name, false, handler)
}

// Input handles the records of a further input, which has its own type.
func Input[S, In, P, Out any](name string, handler func(*S, In, P) (Out, error)) ProcessHandler[S] {
	return newKeyedHandler(name, true, handler)
}

func newKeyedHandler[S, In, P, Out any](
	name string, isInput bool, handler func(*S, In, P) (Out, error),
) ProcessHandler[S] {
	return func(f *function, p *process[S]) {
		in := newInput[In](f)
		f.list("controls", object{"name": name, "port": in.port.describe(), "input": isInput})
		p.steps = append(p.steps, newStep(f, in, handler))
	}
}

// OnTimer handles the timers that the function sets.
func OnTimer[S, P, Out any](handler func(*S, Timer, P) (Out, error)) ProcessHandler[S] {
	return func(f *function, p *process[S]) {
		f.manifest["timers"] = true
		params, out := newParams[P](f, processTags), newOutput[Out](f)
		for _, clock := range []Clock{EventClock, WallClock} {
			p.steps[clock] = func(state *S, b *batch, row int, s *sink) error {
				err := params.fill(b, row, s)
				if err == nil {
					out.value, err = handler(state, Timer{clock, fromMicros(readMicros(b.values.cell(row)))}, params.value)
				}
				return out.send(s, err)
			}
		}
	}
}

// Broadcast handles one kind of control by updating the state that all keys read.
// Name the process's own state, as in eddy.Broadcast[Total]("limits", (*Limits).Set).
func Broadcast[S, Shared, C, P any](name string, handler func(*Shared, C, P) error) ProcessHandler[S] {
	return func(f *function, p *process[S]) {
		in, params := newInput[C](f), newParams[P](f, recordTags)
		shared := f.sharedState(reflect.TypeFor[Shared]())
		f.list("controls", object{"name": name, "port": in.port.describe(), "broadcast": true})
		shared.handlers[len(p.steps)-firstControlKind] = func(cell string, b *batch, s *sink) {
			var state Shared
			must(shared.codec.load(cell, unsafe.Pointer(&state)))
			for row := range b.len() {
				err := prepare(in, params, b, row, s)
				if err == nil {
					err = handler(&state, in.value, params.value)
				}
				if err != nil {
					s.fail(row, err)
				}
			}
			must(s.states.add(shared.codec.port, unsafe.Pointer(&state)))
		}
		p.steps = append(p.steps, nil)
	}
}

type sharedState struct {
	codec stateCodec
	// The fields tagged `eddy:"shared"`.
	copies []unsafe.Pointer
	// By index in the manifest's controls. Each leaves the new state as the sink's only one.
	handlers map[int]func(cell string, b *batch, s *sink)
}

func (f *function) sharedState(t reflect.Type) *sharedState {
	if f.shared == nil {
		f.shared = &sharedState{codec: stateCodecOf(t), handlers: map[int]func(string, *batch, *sink){}}
	} else if f.shared.codec.typ != t {
		panicf("%s has one shared state, but uses both %v and %v", f.name, f.shared.codec.typ, t)
	}
	return f.shared
}

func (s *sharedState) set(cell string) {
	for _, at := range s.copies {
		must(s.codec.load(cell, at))
	}
}

// must traps on an error that is no one row's fault.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

type step[S any] func(state *S, b *batch, row int, s *sink) error

func newStep[S, In, P, Out any](f *function, in *input[In], handler func(*S, In, P) (Out, error)) step[S] {
	p, out := newParams[P](f, processTags), newOutput[Out](f)
	return func(state *S, b *batch, row int, s *sink) error {
		err := prepare(in, p, b, row, s)
		if err == nil {
			out.value, err = handler(state, in.value, p.value)
		}
		return out.send(s, err)
	}
}

type events struct {
	records *batch
	kinds   []byte
	slots   []uint32
	states  cells
	// If set, each row's outputs are fed back, and the run stops at the first row that fails.
	chain *chain
}

type processDriver interface{ run(e *events, s *sink) }

type process[S any] struct {
	codec stateCodec
	// By kind.
	steps []step[S]
	// Kept between calls for its capacity.
	slots []slot[S]
}

type slot[S any] struct {
	state  S
	loaded bool
	// One more than the index of the key's last report in this call, or 0.
	report int
}

var errNoHandler = errors.New("the function has no handler for this event")

func (p *process[S]) run(e *events, s *sink) {
	p.slots = append(p.slots[:0], make([]slot[S], len(e.states.ends))...)
	for row, kind := range e.kinds {
		s.row = uint32(row)
		index, timers := int(e.slots[row]), len(s.timers.changes)
		slot, step := &p.slots[index], p.steps[kind&^reportBit]
		var err error
		if step == nil {
			err = errNoHandler
		} else if !slot.loaded {
			err = p.codec.load(e.states.cell(index), unsafe.Pointer(&slot.state))
			slot.loaded = err == nil
		}
		if err == nil {
			err = step(&slot.state, e.records, row, s)
		}
		if err == nil && e.chain != nil {
			err = p.feedBack(e.chain, &slot.state, e, row, s)
		}
		if err == nil && kind&reportBit != 0 {
			err = s.report(&p.codec, unsafe.Pointer(&slot.state), &slot.report, e.states.cell(index))
		}
		if err != nil {
			s.fail(row, err)
			s.timers.changes = s.timers.changes[:timers]
			if e.chain != nil {
				return
			}
		}
		for ; timers < len(s.timers.changes); timers++ {
			s.timers.changes[timers].row = s.row
		}
	}
}

// report adds a state unless the host already has it: as the key's last report, or else as known.
// The default goes as an empty cell.
func (s *sink) report(codec *stateCodec, state unsafe.Pointer, last *int, known string) error {
	data, err := codec.layout.encode(s.states.data, state)
	if err != nil {
		return err
	}
	start := len(s.states.data)
	s.states.data = data[:start]
	if *last > 0 {
		known = s.states.cell(*last - 1)
	}
	if known == "" {
		known = codec.initial
	}
	encoded := view(data[start:])
	if encoded == known {
		return nil
	}
	if encoded != codec.initial {
		s.states.data = data
	}
	s.states.endCell()
	s.stateRows = append(s.stateRows, s.row)
	*last = len(s.stateRows)
	return nil
}
