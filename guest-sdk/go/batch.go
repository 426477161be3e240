package eddy

import (
	"encoding/binary"
	"unsafe"
)

// The extra columns of wit/README.md.
const (
	keyColumn = iota
	timeColumn
	headersColumn
	tombstoneColumn
	portColumn
	nowColumn
	windowColumn
	extraColumns
)

var columnNames = [extraColumns]string{"key", "time", "headers", "tombstone", "port", "now", "window"}

// cells is a column from the host. Its data never changes, so handlers may keep strings that point into it.
type cells struct {
	data string
	ends []uint32
}

func (c *cells) cell(index int) string {
	var start uint32
	if index > 0 {
		start = c.ends[index-1]
	}
	return c.data[start:c.ends[index]]
}

// A batch is rows from the host. An extra column that is absent has nil ends.
type batch struct {
	values cells
	extra  [extraColumns]cells
}

func (b *batch) len() int { return len(b.values.ends) }

func (b *batch) extraCell(column, row int) string {
	if b.extra[column].ends == nil {
		return ""
	}
	return b.extra[column].cell(row)
}

// A column goes to the host. Its memory is reused by the next call.
type column struct {
	data []byte
	ends []uint32
}

func (c *column) reset() { c.data, c.ends = c.data[:0], c.ends[:0] }

func (c *column) endCell() { c.ends = append(c.ends, uint32(len(c.data))) }

// add appends the value at `at` as a cell, or nothing if that fails.
func (c *column) add(p *port, at unsafe.Pointer) error {
	data, err := p.encode(c.data, at)
	if err == nil {
		c.data = data
		c.endCell()
	}
	return err
}

// pad adds empty cells until there are n.
func (c *column) pad(n int) {
	for len(c.ends) < n {
		c.endCell()
	}
}

func (c *column) cell(index int) string { return (&cells{view(c.data), c.ends}).cell(index) }

// view is valid only until data changes.
func view(data []byte) string { return unsafe.String(unsafe.SliceData(data), len(data)) }

type failure struct {
	row     uint32
	message string
}

// A sink collects all that one call gives back.
type sink struct {
	// The input row being handled.
	row      uint32
	values   column
	rows     []uint32
	failures []failure
	// Each may lag behind values.
	extra [extraColumns]column
	// The cells that enclosing wrappers give to each output, outermost first.
	wrappers []wrapperCell

	fired     []uint32
	states    column
	stateRows []uint32
	timers    Timers
	requests  []pendingRequest
}

type wrapperCell struct {
	column int
	cell   []byte
}

func (s *sink) reset() {
	s.values.reset()
	s.states.reset()
	for i := range s.extra {
		s.extra[i].reset()
	}
	s.rows, s.failures, s.fired, s.stateRows = s.rows[:0], s.failures[:0], s.fired[:0], s.stateRows[:0]
	s.timers.changes, s.requests = s.timers.changes[:0], s.requests[:0]
}

func (s *sink) fail(row int, err error) {
	s.failures = append(s.failures, failure{uint32(row), err.Error()})
}

// push adds the value at `at` as an output of the current row.
func (s *sink) push(p *port, at unsafe.Pointer) error {
	err := s.values.add(p, at)
	if err == nil {
		s.noteOutput()
	}
	return err
}

// noteOutput gives the last value its row and its extra cells.
func (s *sink) noteOutput() {
	s.rows = append(s.rows, s.row)
	for i := len(s.wrappers) - 1; i >= 0; i-- {
		if c := &s.extra[s.wrappers[i].column]; len(c.ends) < len(s.rows) {
			c.pad(len(s.rows) - 1)
			c.data = append(c.data, s.wrappers[i].cell...)
			c.endCell()
		}
	}
}

// with gives the cell to each output of emit, unless an inner wrapper has its own.
func (s *sink) with(column int, cell []byte, emit emitter, at unsafe.Pointer) error {
	s.wrappers = append(s.wrappers, wrapperCell{column, cell})
	err := emit(s, at)
	s.wrappers = s.wrappers[:len(s.wrappers)-1]
	return err
}

func readMicros(cell string) int64 { return int64(binary.LittleEndian.Uint64([]byte(cell))) }
