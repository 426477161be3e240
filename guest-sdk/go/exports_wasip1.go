package eddy

// The functions of wit/plugin.wit, with their arguments flattened as the canonical ABI has them: a list is its
// address and length, and an option is a flag and then its value. Each returns the address of its result.

import (
	"fmt"
	"os"
	"path"
	"runtime"
	"strings"
	"unsafe"
)

var (
	opened  []*function
	rows    batch
	results sink
)

//go:wasmimport eddy:plugin/host@1.0.0 log
func importedLog(level level, message string)

//go:wasmimport eddy:plugin/host@1.0.0 aborting
func importedAborting(message string)

func hostLog(level level, message string) { importedLog(level, strings.ToValidUTF8(message, "\uFFFD")) }

// leave is deferred by each export. It turns a panic into a trap that names the author's line.
func leave() {
	if cause := recover(); cause != nil {
		importedAborting(strings.ToValidUTF8(fmt.Sprintf("panicked%s: %v", panicPlace(), cause), "\uFFFD"))
		os.Exit(2)
	}
	endCall()
}

// panicPlace is the innermost frame in the main package, if there is one.
func panicPlace() string {
	_, own, _, _ := runtime.Caller(0)
	counters := make([]uintptr, 64)
	frames := runtime.CallersFrames(counters[:runtime.Callers(0, counters)])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		// The SDK's generic functions are named after the package that uses them.
		if strings.HasPrefix(frame.Function, "main.") && path.Dir(frame.File) != path.Dir(own) {
			return fmt.Sprintf(" at %s:%d", path.Base(frame.File), frame.Line)
		}
	}
	return ""
}

// begin starts a call whose rows are these.
func begin(data, dataLen, ends, endsLen, hasExtra, extra, extraLen uint32) *batch {
	results.reset()
	return rows.lift(flatColumn(data, dataLen, ends, endsLen), abiOption{hasExtra, abiList{extra, extraLen}})
}

func flatColumn(data, dataLen, ends, endsLen uint32) abiColumn {
	return abiColumn{abiList{data, dataLen}, abiList{ends, endsLen}}
}

// result is large and aligned enough for any export's.
var result [16]uint64

func give[T any](value T) unsafe.Pointer {
	*(*T)(unsafe.Pointer(&result)) = value
	return unsafe.Pointer(&result)
}

//go:wasmexport eddy:plugin/functions@1.0.0#describe
func exportDescribe() unsafe.Pointer {
	defer leave()
	return give(lowerText(describe()))
}

//go:wasmexport eddy:plugin/functions@1.0.0#open
func exportOpen(name, nameLen, config, configLen uint32) unsafe.Pointer {
	defer leave()
	f, err := open(copyText(abiList{name, nameLen}), copyText(abiList{config, configLen}))
	if err != nil {
		return give(abiOption{1, lowerText(err.Error())})
	}
	opened = append(opened, f)
	return give([2]uint32{0, uint32(len(opened) - 1)})
}

//go:wasmexport eddy:plugin/convert@1.0.0#run
func exportConvert(handle, r0, r1, r2, r3, r4, r5, r6 uint32) unsafe.Pointer {
	defer leave()
	opened[handle].stateless(begin(r0, r1, r2, r3, r4, r5, r6), &results)
	return give(results.lowerOutputs())
}

//go:wasmexport eddy:plugin/trigger@1.0.0#test
func exportTrigger(handle, r0, r1, r2, r3, r4, r5, r6 uint32) unsafe.Pointer {
	defer leave()
	opened[handle].stateless(begin(r0, r1, r2, r3, r4, r5, r6), &results)
	return give([2]abiList{lower(results.fired), results.lowerFailures()})
}

var currentEvents events

//go:wasmexport eddy:plugin/process@1.0.0#run
func exportProcess(
	handle, r0, r1, r2, r3, r4, r5, r6, kinds, kindsLen, slots, slotsLen, s0, s1, s2, s3 uint32,
) unsafe.Pointer {
	defer leave()
	currentEvents = events{
		records: begin(r0, r1, r2, r3, r4, r5, r6),
		kinds:   borrow[byte](abiList{kinds, kindsLen}),
		slots:   borrow[uint32](abiList{slots, slotsLen}),
		states:  flatColumn(s0, s1, s2, s3).lift(),
	}
	opened[handle].process.run(&currentEvents, &results)
	return give(results.lowerChanges())
}

func (h abiOptionalHandle) getFunction() *function {
	if !h.present {
		return nil
	}
	return opened[h.handle]
}

//go:wasmexport eddy:plugin/chain@1.0.0#run
func exportChain(address uint32) unsafe.Pointer {
	defer leave()
	args := &borrow[abiChainArguments](abiList{address, 1})[0]
	loop := &chain{
		trigger:     args.trigger.getFunction(),
		convert:     args.convert.getFunction(),
		handler:     int(args.handler),
		maxControls: int(args.maxControls),
	}
	results.reset()
	currentEvents = events{
		records: rows.lift(args.values, abiOption{uint32(args.hasExtra), args.extra}),
		kinds:   borrow[byte](args.kinds),
		slots:   borrow[uint32](args.slots),
		states:  args.states.lift(),
		chain:   loop,
	}
	opened[args.process].process.run(&currentEvents, &results)
	type optionalChainedChanges struct {
		present      bool
		changes      abiChanges
		controlCount uint32
	}
	if len(results.failures) > 0 {
		return give(optionalChainedChanges{})
	}
	return give(optionalChainedChanges{true, results.lowerChanges(), uint32(loop.controlCount)})
}

//go:wasmexport eddy:plugin/process@1.0.0#broadcast
func exportBroadcast(handle, handler, shared, sharedLen, r0, r1, r2, r3, r4, r5, r6 uint32) unsafe.Pointer {
	defer leave()
	apply := opened[handle].shared.handlers[int(handler)]
	apply(copyText(abiList{shared, sharedLen}), begin(r0, r1, r2, r3, r4, r5, r6), &results)
	return give([2]abiList{lower(results.states.data), results.lowerFailures()})
}

//go:wasmexport eddy:plugin/process@1.0.0#set-shared
func exportSetShared(handle, shared, sharedLen uint32) {
	defer leave()
	if state := opened[handle].shared; state != nil {
		state.set(copyText(abiList{shared, sharedLen}))
	}
}

//go:wasmexport eddy:plugin/lookup@1.0.0#start
func exportStart(handle, r0, r1, r2, r3, r4, r5, r6 uint32) unsafe.Pointer {
	return exportResume(handle, r0, r1, r2, r3, r4, r5, r6, 0, 0)
}

//go:wasmexport eddy:plugin/lookup@1.0.0#resume
func exportResume(handle, r0, r1, r2, r3, r4, r5, r6, replies, repliesLen uint32) unsafe.Pointer {
	defer leave()
	opened[handle].lookup.run(begin(r0, r1, r2, r3, r4, r5, r6), liftReplies(abiList{replies, repliesLen}), &results)
	type actions struct {
		outputs  abiOutputs
		requests abiList
	}
	return give(actions{results.lowerOutputs(), lowerEach(results.requests, (*pendingRequest).lower)})
}

type abiFolded struct {
	accumulators abiColumn
	failures     abiList
}

//go:wasmexport eddy:plugin/aggregate@1.0.0#add
func exportAdd(handle, r0, r1, r2, r3, r4, r5, r6, slots, slotsLen, a0, a1, a2, a3 uint32) unsafe.Pointer {
	defer leave()
	b, accumulators := begin(r0, r1, r2, r3, r4, r5, r6), flatColumn(a0, a1, a2, a3).lift()
	opened[handle].aggregate.add(b, borrow[uint32](abiList{slots, slotsLen}), &accumulators, &results)
	return give(abiFolded{results.states.lower(), results.lowerFailures()})
}

//go:wasmexport eddy:plugin/aggregate@1.0.0#merge
func exportMerge(handle, e0, e1, e2, e3, l0, l1, l2, l3 uint32) unsafe.Pointer {
	defer leave()
	results.reset()
	earlier, later := flatColumn(e0, e1, e2, e3).lift(), flatColumn(l0, l1, l2, l3).lift()
	opened[handle].aggregate.merge(&earlier, &later, &results)
	return give(abiFolded{results.states.lower(), results.lowerFailures()})
}

//go:wasmexport eddy:plugin/aggregate@1.0.0#finish
func exportFinish(handle, r0, r1, r2, r3, r4, r5, r6 uint32) unsafe.Pointer {
	defer leave()
	opened[handle].aggregate.finish(begin(r0, r1, r2, r3, r4, r5, r6), &results)
	return give(results.lowerOutputs())
}
