package eddy

import (
	"iter"
	"reflect"
	"slices"
	"strings"
	"unsafe"
)

// Pages start small, because many scans end after a few entries.
const (
	firstPageEntries = 4
	maxPageEntries   = 1024
)

// An entryStore is an ordered map of bytes, as in the interface `entries` of wit/plugin.wit.
// It keeps no reference to its arguments.
type entryStore interface {
	get(key string) (value string, exists bool)
	put(key, value string) (isNew bool)
	remove(key string) (existed bool)
	// The page has a key cell and a value cell for each entry.
	scan(bounds keyBounds, isReverse bool, limit int) (page cells, hasMore bool)
	count() int
	clear()
}

// keyBounds selects the encoded keys from start up to but excluding end.
type keyBounds struct {
	start, end string
	hasEnd     bool
}

// A collection is the type of a field tagged `eddy:"state"`.
type collection interface {
	// describe returns its item of the manifest's collections, without the name.
	describe() object
	attach(store entryStore)
}

// addCollection makes the filler for a field tagged `eddy:"state"`, which pointer points to.
func (f *function) addCollection(field reflect.StructField, pointer reflect.Value) filler {
	if _, ok := pointer.Elem().Interface().(collection); !ok {
		panicf("the field %s must be a *eddy.MapState, *eddy.SetState or *eddy.ListState", field.Name)
	}
	if field.Tag.Get("decimal") != "" {
		panicf("the state field %s cannot have a `decimal` tag; make its value a struct with a tagged field", field.Name)
	}
	pointer.Elem().Set(reflect.New(field.Type.Elem()))
	value := pointer.Elem().Interface().(collection)
	described := value.describe()
	described["name"] = fieldName(field)
	declared, _ := f.manifest["collections"].([]any)
	index := slices.IndexFunc(declared, func(other any) bool { return other.(object)["name"] == described["name"] })
	if index < 0 {
		index = len(declared)
		f.list("collections", described)
	} else if !reflect.DeepEqual(declared[index], any(described)) {
		panicf("the handlers of %s declare the state field %s differently", f.name, field.Name)
	}
	store, row := openHostStore(uint32(index))
	value.attach(store)
	return func(_ *batch, _ int, s *sink) error {
		*row = s.row
		return nil
	}
}

// typedEntries adds a key codec and a value codec to a store. Its zero value stores the entries in memory.
type typedEntries[K, V any] struct {
	store  entryStore
	keys   *keyCodec
	values layout
	// The codecs read these fields, so that arguments do not escape to the heap.
	key                    K
	value                  V
	keyBuffer, valueBuffer []byte
}

func (e *typedEntries[K, V]) attach(store entryStore) {
	e.store, e.keys = store, newKeyCodec(reflect.TypeFor[K]())
	e.values, _ = layoutOf(reflect.TypeFor[V]())
}

func (e *typedEntries[K, V]) getStore() entryStore {
	if e.store == nil {
		e.attach(new(memoryStore))
	}
	return e.store
}

// encodeKey returns a string that is valid until its next call.
func (e *typedEntries[K, V]) encodeKey(key K) string {
	e.getStore()
	e.key = key
	e.keyBuffer = e.keys.encode(e.keyBuffer[:0], unsafe.Pointer(&e.key))
	return view(e.keyBuffer)
}

func (e *typedEntries[K, V]) decodeValue(cell string) V {
	e.value = *new(V)
	_, err := e.values.decode(cell, unsafe.Pointer(&e.value))
	must(err)
	return e.value
}

func (e *typedEntries[K, V]) decodeEntry(page *cells, index int) (K, V) {
	e.key = *new(K)
	e.keys.decode(page.cell(2*index), unsafe.Pointer(&e.key))
	value := e.decodeValue(page.cell(2*index + 1))
	return e.key, value
}

func (e *typedEntries[K, V]) get(key K) (value V, exists bool) {
	cell, exists := e.getStore().get(e.encodeKey(key))
	if exists {
		value = e.decodeValue(cell)
	}
	return value, exists
}

func (e *typedEntries[K, V]) put(key K, value V) (isNew bool) {
	encodedKey := e.encodeKey(key)
	e.value = value
	encodedValue, err := e.values.encode(e.valueBuffer[:0], unsafe.Pointer(&e.value))
	must(err)
	e.valueBuffer = encodedValue
	return e.store.put(encodedKey, view(encodedValue))
}

func (e *typedEntries[K, V]) remove(key K) (existed bool) {
	return e.getStore().remove(e.encodeKey(key))
}

// readEnd returns the first entry or, with isReverse, the last.
func (e *typedEntries[K, V]) readEnd(isReverse bool) (key K, value V, exists bool) {
	page, _ := e.getStore().scan(keyBounds{}, isReverse, 1)
	if exists = len(page.ends) > 0; exists {
		key, value = e.decodeEntry(&page, 0)
	}
	return key, value, exists
}

func (e *typedEntries[K, V]) scan(keys Range[K]) iter.Seq2[K, V] {
	var initial keyBounds
	if keys.Start != nil {
		initial.start = strings.Clone(e.encodeKey(*keys.Start))
	}
	if keys.End != nil {
		initial.end, initial.hasEnd = strings.Clone(e.encodeKey(*keys.End)), true
	}
	return func(yield func(K, V) bool) {
		bounds := initial
		for limit := firstPageEntries; ; limit = min(4*limit, maxPageEntries) {
			page, hasMore := e.getStore().scan(bounds, keys.Reverse, limit)
			for index := range len(page.ends) / 2 {
				if !yield(e.decodeEntry(&page, index)) {
					return
				}
			}
			if !hasMore {
				return
			}
			if lastKey := page.cell(len(page.ends) - 2); keys.Reverse {
				bounds.end, bounds.hasEnd = lastKey, true
			} else {
				bounds.start = lastKey + "\x00"
			}
		}
	}
}

func describeKey[K any]() any {
	_, schema := layoutOf(reflect.TypeFor[K]())
	return schema
}

func describeValue[V any]() object { return typedPort(reflect.TypeFor[V]()).describe() }
