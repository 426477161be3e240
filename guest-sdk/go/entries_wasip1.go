package eddy

// The interface `entries` of wit/plugin.wit, with its arguments flattened as the canonical ABI has them.

import (
	"slices"
	"unsafe"
)

//go:wasmimport eddy:plugin/entries@1.0.0 get
func importedGet(row, collection uint32, key string, result unsafe.Pointer)

//go:wasmimport eddy:plugin/entries@1.0.0 put
func importedPut(row, collection uint32, key, value string) bool

//go:wasmimport eddy:plugin/entries@1.0.0 remove
func importedRemove(row, collection uint32, key string) bool

//go:wasmimport eddy:plugin/entries@1.0.0 scan
func importedScan(
	row, collection uint32, start string, hasEnd bool, end string, reverse bool, limit uint32, result unsafe.Pointer,
)

//go:wasmimport eddy:plugin/entries@1.0.0 count
func importedCount(row, collection uint32) uint64

//go:wasmimport eddy:plugin/entries@1.0.0 clear
func importedClear(row, collection uint32)

// Results are not on the stack, which may move when the host calls cabi_realloc.
var (
	getResult  abiOption
	scanResult struct {
		cells   abiColumn
		hasMore bool
	}
)

type hostStore struct{ row, collection uint32 }

// openHostStore returns a collection's store, and the variable that selects its row.
func openHostStore(collection uint32) (entryStore, *uint32) {
	store := &hostStore{collection: collection}
	return store, &store.row
}

// An argumentsPosition is the state of the memory that the host writes to, before an import.
type argumentsPosition struct{ capacity, used int }

func getArgumentsPosition() argumentsPosition {
	return argumentsPosition{len(arguments), argumentsUsed}
}

// freeResult frees what the host has allocated since the position was taken.
func (p argumentsPosition) freeResult() {
	if argumentsUsed = p.used; len(arguments) != p.capacity {
		argumentsUsed = 0
	}
}

func (s *hostStore) get(key string) (string, bool) {
	position := getArgumentsPosition()
	importedGet(s.row, s.collection, key, unsafe.Pointer(&getResult))
	if uint8(getResult.present) == 0 {
		return "", false
	}
	value := copyText(getResult.list)
	position.freeResult()
	return value, true
}

func (s *hostStore) put(key, value string) bool { return importedPut(s.row, s.collection, key, value) }

func (s *hostStore) remove(key string) bool { return importedRemove(s.row, s.collection, key) }

func (s *hostStore) scan(bounds keyBounds, isReverse bool, limit int) (cells, bool) {
	position, result := getArgumentsPosition(), unsafe.Pointer(&scanResult)
	importedScan(s.row, s.collection, bounds.start, bounds.hasEnd, bounds.end, isReverse, uint32(limit), result)
	page := scanResult.cells.lift()
	page.ends = slices.Clone(page.ends)
	position.freeResult()
	return page, scanResult.hasMore
}

func (s *hostStore) count() int { return int(importedCount(s.row, s.collection)) }

func (s *hostStore) clear() { importedClear(s.row, s.collection) }
