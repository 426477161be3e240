package eddy

import (
	"errors"
	"strings"
	"unsafe"
)

// An unchained loop encodes a state of up to this size after every row, which fails the row if the state is invalid.
const maxCheckedStateBytes = 256

var errChainAborted = errors.New("a function of the loop failed, or the row reached max-controls")

// A chain runs a feedback loop row by row, between a process function and a trigger and a convert function.
type chain struct {
	// Either may be nil.
	trigger, convert *function
	// An index into the process function's controls.
	handler      int
	maxControls  int
	controlCount int

	// The index of the first output that has not been fed back.
	nextOutput int
	// One value, with the extra cells of the current row.
	input batch
	// The cell ends of input: for each extra column, and then for the value.
	inputEnds [extraColumns + 1]uint32
	// The trigger's verdict, and the controls of the current row.
	results      sink
	encodedState []byte
}

// setInput returns a batch of one row, which has a copy of value and the extra cells of row in source.
func (c *chain) setInput(value string, source *batch, row int) *batch {
	c.inputEnds[extraColumns] = uint32(len(value))
	// Handlers may keep strings that point into the cell, and a sink reuses its memory.
	c.input.values = cells{strings.Clone(value), c.inputEnds[extraColumns:]}
	for column := range extraColumns {
		if source.extra[column].ends != nil {
			cell := source.extra[column].cell(row)
			c.inputEnds[column] = uint32(len(cell))
			c.input.extra[column] = cells{cell, c.inputEnds[column : column+1]}
		}
	}
	return &c.input
}

// addControls gives the only row of output to the trigger and, if it fires, to the convert function.
func (c *chain) addControls(output *batch) {
	if c.trigger != nil {
		c.results.fired = c.results.fired[:0]
		if c.trigger.stateless(output, &c.results); len(c.results.fired) == 0 {
			return
		}
	}
	if c.convert != nil {
		c.convert.stateless(output, &c.results)
		return
	}
	c.results.values.data = append(c.results.values.data, output.values.data...)
	c.results.values.endCell()
}

// feedBack feeds back the outputs of row until no control is left.
func (p *process[S]) feedBack(c *chain, state *S, e *events, row int, s *sink) (err error) {
	controls := &c.results.values
	controls.reset()
	c.results.rows = c.results.rows[:0]
	for nextControl := 0; ; nextControl++ {
		for ; c.nextOutput < len(s.rows); c.nextOutput++ {
			c.addControls(c.setInput(s.values.cell(c.nextOutput), e.records, row))
		}
		if len(c.results.failures) > 0 || len(controls.ends) >= c.maxControls {
			return errChainAborted
		}
		hasControl := nextControl < len(controls.ends)
		if hasControl || len(e.states.cell(int(e.slots[row]))) <= maxCheckedStateBytes {
			c.encodedState, err = p.codec.layout.encode(c.encodedState[:0], unsafe.Pointer(state))
		}
		if err != nil || !hasControl {
			return err
		}
		// Unchained, a control is in a later call, so its handler sees a decoded state: a time has no nanoseconds.
		*state = *new(S)
		if err = p.codec.load(string(c.encodedState), unsafe.Pointer(state)); err != nil {
			return err
		}
		c.controlCount++
		control := c.setInput(controls.cell(nextControl), e.records, row)
		if err = p.steps[firstControlKind+c.handler](state, control, 0, s); err != nil {
			return err
		}
	}
}
