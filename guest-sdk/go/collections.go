package eddy

import (
	"fmt"
	"iter"
)

// A Range selects the keys from Start up to but excluding End, in ascending order unless Reverse is set.
// A nil bound is unbounded.
type Range[K any] struct {
	Start, End *K
	Reverse    bool
}

// A MapState is an ordered map for the current key, which the host stores and a handler accesses one entry at a
// time. Reads return copies. K is bool, an integer, string, []byte, time.Time or a struct of those.
// A unit test can pass new(MapState[K, V]).
type MapState[K, V any] struct{ entries typedEntries[K, V] }

func (m *MapState[K, V]) describe() object {
	return object{"kind": "map", "key": describeKey[K](), "value": describeValue[V]()}
}

func (m *MapState[K, V]) attach(store entryStore) { m.entries.attach(store) }

// Get returns the value of key, or the zero value and false.
func (m *MapState[K, V]) Get(key K) (value V, exists bool) { return m.entries.get(key) }

// Put sets the value of key.
func (m *MapState[K, V]) Put(key K, value V) (isNew bool) { return m.entries.put(key, value) }

// Delete removes key.
func (m *MapState[K, V]) Delete(key K) (existed bool) { return m.entries.remove(key) }

// Len returns the number of entries.
func (m *MapState[K, V]) Len() int { return m.entries.getStore().count() }

// Clear removes all entries.
func (m *MapState[K, V]) Clear() { m.entries.getStore().clear() }

// All iterates in ascending order of key.
func (m *MapState[K, V]) All() iter.Seq2[K, V] { return m.Scan(Range[K]{}) }

// Scan iterates over a range. The loop may update or delete the current entry. It may miss other changes, because
// entries are read a page at a time.
func (m *MapState[K, V]) Scan(keys Range[K]) iter.Seq2[K, V] { return m.entries.scan(keys) }

// A SetState is an ordered set for the current key. It is stored as a MapState is, and K is as for a MapState.
type SetState[K any] struct{ entries typedEntries[K, None] }

func (s *SetState[K]) describe() object { return object{"kind": "set", "key": describeKey[K]()} }

func (s *SetState[K]) attach(store entryStore) { s.entries.attach(store) }

// Contains reports whether member is in the set.
func (s *SetState[K]) Contains(member K) bool {
	_, exists := s.entries.get(member)
	return exists
}

// Add inserts member.
func (s *SetState[K]) Add(member K) (isNew bool) { return s.entries.put(member, None{}) }

// Delete removes member.
func (s *SetState[K]) Delete(member K) (existed bool) { return s.entries.remove(member) }

// Len returns the number of members.
func (s *SetState[K]) Len() int { return s.entries.getStore().count() }

// Clear removes all members.
func (s *SetState[K]) Clear() { s.entries.getStore().clear() }

// All iterates in ascending order.
func (s *SetState[K]) All() iter.Seq[K] { return s.Scan(Range[K]{}) }

// Scan iterates over a range, as MapState.Scan does.
func (s *SetState[K]) Scan(members Range[K]) iter.Seq[K] {
	entries := s.entries.scan(members)
	return func(yield func(K) bool) {
		entries(func(member K, _ None) bool { return yield(member) })
	}
}

// A ListState is a list for the current key, which grows and shrinks at both ends. It is stored as a MapState is.
type ListState[T any] struct{ entries typedEntries[int64, T] }

func (l *ListState[T]) describe() object { return object{"kind": "list", "value": describeValue[T]()} }

func (l *ListState[T]) attach(store entryStore) { l.entries.attach(store) }

// PushBack adds a last item.
func (l *ListState[T]) PushBack(item T) { l.pushItem(item, 1) }

// PushFront adds a first item.
func (l *ListState[T]) PushFront(item T) { l.pushItem(item, -1) }

func (l *ListState[T]) pushItem(item T, direction int64) {
	position, _, exists := l.entries.readEnd(direction > 0)
	if exists {
		position += direction
	}
	l.entries.put(position, item)
}

// PopBack removes the last item.
func (l *ListState[T]) PopBack() (item T, exists bool) { return l.popItem(true) }

// PopFront removes the first item.
func (l *ListState[T]) PopFront() (item T, exists bool) { return l.popItem(false) }

func (l *ListState[T]) popItem(isBack bool) (T, bool) {
	position, item, exists := l.entries.readEnd(isBack)
	return item, exists && l.entries.remove(position)
}

// Get returns the item at index, or the zero value and false.
func (l *ListState[T]) Get(index int) (item T, exists bool) {
	firstPosition, _, _ := l.entries.readEnd(false)
	return l.entries.get(firstPosition + int64(index))
}

// Set replaces the item at index. It panics if there is none.
func (l *ListState[T]) Set(index int, item T) {
	if length := l.Len(); index < 0 || index >= length {
		panic(fmt.Sprintf("index %d is out of range for a list of length %d", index, length))
	}
	firstPosition, _, _ := l.entries.readEnd(false)
	l.entries.put(firstPosition+int64(index), item)
}

// Len returns the number of items.
func (l *ListState[T]) Len() int { return l.entries.getStore().count() }

// Clear removes all items.
func (l *ListState[T]) Clear() { l.entries.getStore().clear() }

// All iterates from front to back.
func (l *ListState[T]) All() iter.Seq[T] { return l.scanItems(false) }

// Backward iterates from back to front.
func (l *ListState[T]) Backward() iter.Seq[T] { return l.scanItems(true) }

func (l *ListState[T]) scanItems(isReverse bool) iter.Seq[T] {
	entries := l.entries.scan(Range[int64]{Reverse: isReverse})
	return func(yield func(T) bool) {
		entries(func(_ int64, item T) bool { return yield(item) })
	}
}
