package eddy

// Convert registers a function that turns a record into zero or more.
func Convert[In, P, Out any](name string, handler func(In, P) (Out, error)) *Definition {
	return register(name, "convert", func(f *function) {
		in, p, out := newRecordInput[In](f), newParams[P](f, recordTags), newOutput[Out](f)
		f.stateless = func(b *batch, s *sink) {
			for row := range b.len() {
				s.row = uint32(row)
				err := prepare(in, p, b, row, s)
				if err == nil {
					out.value, err = handler(in.value, p.value)
				}
				if err = out.send(s, err); err != nil {
					s.fail(row, err)
				}
			}
		}
	})
}

// Trigger registers a function that says yes or no to a record.
func Trigger[In, P any](name string, handler func(In, P) (bool, error)) *Definition {
	return register(name, "trigger", func(f *function) {
		in, p := newRecordInput[In](f), newParams[P](f, recordTags)
		f.stateless = func(b *batch, s *sink) {
			for row := range b.len() {
				fired, err := false, prepare(in, p, b, row, s)
				if err == nil {
					fired, err = handler(in.value, p.value)
				}
				if err != nil {
					s.fail(row, err)
				} else if fired {
					s.fired = append(s.fired, uint32(row))
				}
			}
		}
	})
}

// prepare reads a row into a handler's input and parameters.
func prepare[In, P any](in *input[In], p *params[P], b *batch, row int, s *sink) error {
	if err := in.read(b, row); err != nil || len(p.fillers) == 0 {
		return err
	}
	return p.fill(b, row, s)
}
