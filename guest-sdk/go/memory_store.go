package eddy

import (
	"slices"
	"strings"
)

// A memoryStore holds a collection's entries in a unit test, sorted by key.
type memoryStore struct{ keys, values []string }

func (m *memoryStore) get(key string) (string, bool) {
	if index, exists := slices.BinarySearch(m.keys, key); exists {
		return m.values[index], true
	}
	return "", false
}

func (m *memoryStore) put(key, value string) bool {
	index, exists := slices.BinarySearch(m.keys, key)
	if !exists {
		m.keys, m.values = slices.Insert(m.keys, index, strings.Clone(key)), slices.Insert(m.values, index, "")
	}
	m.values[index] = strings.Clone(value)
	return !exists
}

func (m *memoryStore) remove(key string) bool {
	index, exists := slices.BinarySearch(m.keys, key)
	if exists {
		m.keys, m.values = slices.Delete(m.keys, index, index+1), slices.Delete(m.values, index, index+1)
	}
	return exists
}

func (m *memoryStore) scan(bounds keyBounds, isReverse bool, limit int) (cells, bool) {
	start, _ := slices.BinarySearch(m.keys, bounds.start)
	end := len(m.keys)
	if bounds.hasEnd {
		end, _ = slices.BinarySearch(m.keys, bounds.end)
	}
	var page column
	for offset := range min(limit, end-start) {
		index := start + offset
		if isReverse {
			index = end - 1 - offset
		}
		for _, cell := range []string{m.keys[index], m.values[index]} {
			page.data = append(page.data, cell...)
			page.endCell()
		}
	}
	return cells{view(page.data), page.ends}, end-start > limit
}

func (m *memoryStore) count() int { return len(m.keys) }

func (m *memoryStore) clear() { *m = memoryStore{} }
