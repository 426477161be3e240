package eddy

import (
	"reflect"
	"unsafe"
)

// Aggregate registers a function that folds a window's records into an accumulator A, which starts from
// Default[A](). merge adds a later accumulator to an earlier one.
func Aggregate[A, In, P1, P2, Out any](
	name string, add func(*A, In, P1) error, merge func(*A, A) error, finish func(*A, P2) (Out, error),
) *Definition {
	return register(name, "aggregate", func(f *function) {
		codec := stateCodecOf(reflect.TypeFor[A]())
		f.manifest["state"] = codec.describe()
		in, addParams := newRecordInput[In](f), newParams[P1](f, recordTags)
		// The host always gives finish its columns, so they need not slow every add.
		reads := f.reads
		finishParams, out := newParams[P2](f, finishTags), newOutput[Out](f)
		f.reads = reads

		load := func(cell string, accumulator *A) error { return codec.load(cell, unsafe.Pointer(accumulator)) }
		var accumulators []A
		f.aggregate.add = func(b *batch, slots []uint32, stored *cells, s *sink) {
			accumulators = append(accumulators[:0], make([]A, len(stored.ends))...)
			for i := range accumulators {
				must(load(stored.cell(i), &accumulators[i]))
			}
			for row, slot := range slots {
				err := prepare(in, addParams, b, row, s)
				if err == nil {
					err = add(&accumulators[slot], in.value, addParams.value)
				}
				if err != nil {
					s.fail(row, err)
				}
			}
			for i := range accumulators {
				must(s.states.add(codec.port, unsafe.Pointer(&accumulators[i])))
			}
		}

		f.aggregate.merge = func(earlier, later *cells, s *sink) {
			for pair := range earlier.ends {
				var first, second A
				must(load(earlier.cell(pair), &first))
				must(load(later.cell(pair), &second))
				err := merge(&first, second)
				if err == nil {
					err = s.states.add(codec.port, unsafe.Pointer(&first))
				}
				if err != nil {
					s.states.endCell()
					s.fail(pair, err)
				}
			}
		}

		f.aggregate.finish = func(b *batch, s *sink) {
			for row := range b.len() {
				s.row = uint32(row)
				var accumulator A
				must(load(b.values.cell(row), &accumulator))
				err := finishParams.fill(b, row, s)
				if err == nil {
					out.value, err = finish(&accumulator, finishParams.value)
				}
				if err = out.send(s, err); err != nil {
					s.fail(row, err)
				}
			}
		}
	})
}

// add and merge leave their accumulators in the sink's states.
type aggregateDriver struct {
	add    func(b *batch, slots []uint32, accumulators *cells, s *sink)
	merge  func(earlier, later *cells, s *sink)
	finish func(b *batch, s *sink)
}
