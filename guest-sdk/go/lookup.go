package eddy

import (
	"errors"
	"fmt"
	"reflect"
	"unsafe"
)

// A LookupFallback handles a request that got no answer, in a lookup whose memo is M.
type LookupFallback[M any] func(f *function, l *lookup[M])

// Lookup registers a function that asks a service about each record. The host does the IO.
//
// Each handler may return a Request, records, or a Next. The memo M travels with each request. The answer R is a
// record type, a pointer to one to take a missing answer as nil, or a Reply of either.
func Lookup[M, In, P1, Out1, R, P2, Out2 any](
	name string,
	request func(*M, In, P1) (Out1, error),
	onReply func(*M, In, R, P2) (Out2, error),
	fallbacks ...LookupFallback[M],
) *Definition {
	return register(name, "lookup", func(f *function) {
		l := &lookup[M]{codec: stateCodecOf(reflect.TypeFor[M]())}
		f.lookup = l
		l.start = newLookupStep(f, func(memo *M, in In, _ *reply, p P1) (Out1, error) { return request(memo, in, p) })

		answer := new(R)
		read := f.answerReader(reflect.TypeFor[R]())
		l.resume[found] = newLookupStep(f, func(memo *M, in In, r *reply, p P2) (out Out2, err error) {
			if err := read(r, unsafe.Pointer(answer)); err != nil {
				return out, err
			}
			return onReply(memo, in, *answer, p)
		})
		l.resume[missing] = l.resume[found]
		for _, add := range fallbacks {
			add(f, l)
		}
	})
}

// OnTimeout handles a request that took too long.
func OnTimeout[M, In, P, Out any](handler func(*M, In, P) (Out, error)) LookupFallback[M] {
	return func(f *function, l *lookup[M]) {
		f.list("handles", "timeout")
		l.resume[timedOut] = newLookupStep(f, func(memo *M, in In, _ *reply, p P) (Out, error) {
			return handler(memo, in, p)
		})
	}
}

// OnFailure handles a request that failed, given the cause.
func OnFailure[M, In, P, Out any](handler func(*M, In, string, P) (Out, error)) LookupFallback[M] {
	return func(f *function, l *lookup[M]) {
		f.list("handles", "failure")
		l.resume[failed] = newLookupStep(f, func(memo *M, in In, r *reply, p P) (Out, error) {
			return handler(memo, in, r.body, p)
		})
	}
}

// The outcomes of wit/plugin.wit.
const (
	found = iota
	missing
	timedOut
	failed
	outcomes
)

type reply struct {
	outcome    uint8
	status     uint16
	headers    Headers
	body, memo string
}

var errMissing = errors.New("the service has no entry for this record")

// answerReader declares the reply port, and returns what stores a reply as a t.
func (f *function) answerReader(t reflect.Type) func(r *reply, at unsafe.Pointer) error {
	switch {
	case wrapperOf(t) == replyWrapper:
		body, status, headers := f.answerReader(t.Field(0).Type), t.Field(1).Offset, t.Field(2).Offset
		return func(r *reply, at unsafe.Pointer) error {
			*(*int)(unsafe.Add(at, status)), *(*Headers)(unsafe.Add(at, headers)) = int(r.status), r.headers
			return body(r, at)
		}
	case t.Kind() == reflect.Pointer:
		present := f.answerReader(t.Elem())
		return func(r *reply, at unsafe.Pointer) error {
			pointer := (*unsafe.Pointer)(at)
			if *pointer = nil; r.outcome == missing {
				return nil
			}
			*pointer = reflect.New(t.Elem()).UnsafePointer()
			return present(r, *pointer)
		}
	}
	p := portOf(t)
	f.manifest["reply"] = p.describe()
	return func(r *reply, at unsafe.Pointer) error {
		if r.outcome == missing {
			return errMissing
		}
		if err := p.decode(r.body, at); err != nil {
			return fmt.Errorf("cannot read the reply: %w", err)
		}
		return nil
	}
}

type lookupStep[M any] func(memo *M, r *reply, b *batch, row int, s *sink) error

func newLookupStep[M, In, P, Out any](f *function, handler func(*M, In, *reply, P) (Out, error)) lookupStep[M] {
	in, p, out := newRecordInput[In](f), newParams[P](f, recordTags), newOutput[Out](f)
	return func(memo *M, r *reply, b *batch, row int, s *sink) error {
		err := prepare(in, p, b, row, s)
		if err == nil {
			out.value, err = handler(memo, in.value, r, p.value)
		}
		return out.send(s, err)
	}
}

type pendingRequest struct {
	Request
	row  uint32
	memo []byte
}

func (s *sink) ask(request *Request) error {
	if n := len(s.requests); n > 0 && s.requests[n-1].row == s.row {
		return errors.New("a record can make only one request at a time")
	}
	s.requests = append(s.requests, pendingRequest{Request: *request, row: s.row})
	return nil
}

type lookupDriver interface {
	// With no replies it starts the rows, and otherwise it resumes them.
	run(b *batch, replies []reply, s *sink)
}

type lookup[M any] struct {
	codec  stateCodec
	start  lookupStep[M]
	resume [outcomes]lookupStep[M]
	memo   M
}

func (l *lookup[M]) run(b *batch, replies []reply, s *sink) {
	for row := range b.len() {
		s.row = uint32(row)
		step, r, requests := l.start, &reply{}, len(s.requests)
		if len(replies) > 0 {
			r = &replies[row]
			step = l.resume[r.outcome]
		}
		if err := l.handle(step, r, b, row, s); err != nil {
			s.fail(row, err)
			s.requests = s.requests[:requests]
		}
	}
}

func (l *lookup[M]) handle(step lookupStep[M], r *reply, b *batch, row int, s *sink) (err error) {
	if step == nil {
		return errNoHandler
	}
	outputs, requests := len(s.rows), len(s.requests)
	l.memo = *new(M)
	if err = l.codec.load(r.memo, unsafe.Pointer(&l.memo)); err != nil {
		return err
	}
	if err = step(&l.memo, r, b, row, s); err != nil || len(s.requests) == requests {
		return err
	}
	if len(s.rows) > outputs {
		return errors.New("a lookup handler gives either records or a request, not both")
	}
	s.requests[requests].memo, err = l.codec.encode(nil, unsafe.Pointer(&l.memo))
	return err
}
