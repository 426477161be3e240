package eddy

// The types of wit/plugin.wit as the component model's canonical ABI lays them out in memory, and the memory that
// the host writes arguments to. Go's pointers are 64 bits wide even here, so the ABI's are plain numbers.

import (
	"slices"
	"strings"
	"unsafe"
)

type abiList struct{ address, length uint32 }

type abiColumn struct{ data, ends abiList }

type abiNamedColumn struct {
	name  abiList
	cells abiColumn
}

// An option of a list. Only the first byte of present counts.
type abiOption struct {
	present uint32
	list    abiList
}

type abiFailure struct {
	row     uint32
	message abiList
}

type abiOutputs struct {
	values         abiColumn
	extra          abiOption
	rows, failures abiList
}

type abiChanges struct {
	outputs           abiOutputs
	states            abiColumn
	stateRows, timers abiList
}

type abiOptionalHandle struct {
	present bool
	handle  uint32
}

// The arguments of chain.run, which are too many to be flattened.
type abiChainArguments struct {
	process              uint32
	trigger, convert     abiOptionalHandle
	handler, maxControls uint32
	values               abiColumn
	hasExtra             uint8
	extra, kinds, slots  abiList
	states               abiColumn
}

type abiTimer struct {
	row    uint32
	kind   Clock
	at     int64
	cancel bool
}

type abiHeader struct{ name, value abiList }

type abiRequest struct {
	row                                          uint32
	method, path, headers, body, arguments, memo abiList
}

type abiReply struct {
	outcome             uint8
	status              uint16
	headers, body, memo abiList
}

var (
	// The host's arguments fill this from the start for each call. It is of words to be aligned.
	arguments     []uint64
	argumentsUsed int
	// What the host has an address of, and the collector would otherwise free. Dropped when the next call ends.
	pinned, pinnedBefore []unsafe.Pointer
)

// The host asks only for new blocks, never to resize one.
//
//go:wasmexport cabi_realloc
//go:nosplit
func allocate(_, _, _, size uint32) unsafe.Pointer {
	words := int(size+7)/8 + 1
	if argumentsUsed+words > len(arguments) {
		procPin()
		setClockPaused(true)
		pinned = append(pinned, unsafe.Pointer(unsafe.SliceData(arguments)))
		arguments, argumentsUsed = make([]uint64, max(2*len(arguments), words, 8192)), 0
		setClockPaused(false)
		procUnpin()
	}
	argumentsUsed += words
	return unsafe.Pointer(&arguments[argumentsUsed-words])
}

// The WASI adapter takes a page for its stack and one for its state, before Go's runtime can allocate.
var (
	adapterMemory [2 << 16 / 8]uint64
	adapterUsed   uint32
)

//go:wasmexport cabi_realloc_adapter
//go:nosplit
func allocateForAdapter(_, _, _, size uint32) unsafe.Pointer {
	block := &adapterMemory[adapterUsed]
	adapterUsed += (size + 7) / 8
	return unsafe.Pointer(block)
}

// A call to the host from inside cabi_realloc traps. The collector reads the wall clock, so pinning holds it off
// there; the runtime has promised to keep these two.
//
//go:linkname procPin runtime.procPin
func procPin() int

//go:linkname procUnpin runtime.procUnpin
func procUnpin()

// Growing the heap reads the monotonic clock, so inside cabi_realloc the adapter repeats its last reading.
//
//go:wasmimport wasi_snapshot_preview1 adapter_monotonic_clock_set_paused
func setClockPaused(paused bool)

// endCall frees the arguments' memory for the next call, and what the call before this one returned.
func endCall() {
	argumentsUsed = 0
	clear(pinnedBefore)
	pinned, pinnedBefore = pinnedBefore[:0], pinned
}

// borrow is valid until the call ends.
func borrow[T any](list abiList) []T {
	if list.length == 0 {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Add(nil, list.address)), list.length)
}

// copyText outlives the call, as handlers expect of a string.
func copyText(list abiList) string { return string(borrow[byte](list)) }

func (c abiColumn) lift() cells { return cells{copyText(c.data), borrow[uint32](c.ends)} }

func (b *batch) lift(values abiColumn, extra abiOption) *batch {
	*b = batch{values: values.lift()}
	if extra.present != 0 {
		for _, named := range borrow[abiNamedColumn](extra.list) {
			if index := slices.Index(columnNames[:], view(borrow[byte](named.name))); index >= 0 {
				b.extra[index] = named.cells.lift()
			}
		}
	}
	return b
}

func liftReplies(list abiList) []reply {
	replies := make([]reply, list.length)
	for i, r := range borrow[abiReply](list) {
		replies[i] = reply{outcome: r.outcome, status: r.status, body: copyText(r.body), memo: copyText(r.memo)}
		for _, h := range borrow[abiHeader](r.headers) {
			replies[i].headers = append(replies[i].headers, Header{copyText(h.name), slices.Clone(borrow[byte](h.value))})
		}
	}
	return replies
}

func lower[T any](items []T) abiList {
	if len(items) == 0 {
		return abiList{}
	}
	pinned = append(pinned, unsafe.Pointer(&items[0]))
	return abiList{uint32(uintptr(unsafe.Pointer(&items[0]))), uint32(len(items))}
}

func lowerEach[T, U any](items []T, convert func(*T) U) abiList {
	if len(items) == 0 {
		return abiList{}
	}
	converted := make([]U, len(items))
	for i := range items {
		converted[i] = convert(&items[i])
	}
	return lower(converted)
}

// lowerText repairs the text, since the host traps on a string that is not UTF-8.
func lowerText(text string) abiList { return lower([]byte(strings.ToValidUTF8(text, "\uFFFD"))) }

func (c *column) lower() abiColumn { return abiColumn{lower(c.data), lower(c.ends)} }

func (s *sink) lowerFailures() abiList {
	return lowerEach(s.failures, func(f *failure) abiFailure { return abiFailure{f.row, lowerText(f.message)} })
}

func (s *sink) lowerOutputs() abiOutputs {
	outputs := abiOutputs{values: s.values.lower(), rows: lower(s.rows), failures: s.lowerFailures()}
	var extra []abiNamedColumn
	for i := range s.extra {
		if c := &s.extra[i]; len(c.ends) > 0 {
			c.pad(len(s.rows))
			extra = append(extra, abiNamedColumn{lowerText(columnNames[i]), c.lower()})
		}
	}
	if extra != nil {
		outputs.extra = abiOption{1, lower(extra)}
	}
	return outputs
}

func (s *sink) lowerChanges() abiChanges {
	timers := lowerEach(s.timers.changes, (*timerChange).lower)
	return abiChanges{s.lowerOutputs(), s.states.lower(), lower(s.stateRows), timers}
}

func (t *timerChange) lower() abiTimer { return abiTimer{t.row, t.clock, t.at, t.cancel} }

func (r *pendingRequest) lower() abiRequest {
	headers := lowerEach(r.Headers, func(h *Header) abiHeader {
		return abiHeader{lowerText(h.Name), lowerText(string(h.Value))}
	})
	arguments := lowerEach(r.Arguments, func(argument **string) abiOption {
		if *argument == nil {
			return abiOption{}
		}
		return abiOption{1, lower([]byte(**argument))}
	})
	return abiRequest{r.row, lowerText(r.Method), lowerText(r.Path), headers, lower(r.Body), arguments, lower(r.memo)}
}
