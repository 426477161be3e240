package eddy

import (
	"reflect"
	"slices"
	"testing"
	"time"
	"unsafe"
)

type compoundKey struct {
	Page   string
	Offset int8
	Count  uint16
	Time   time.Time
	IsNew  bool
	Digest []byte
}

func TestKeysHaveTheContractsEncoding(t *testing.T) {
	key := compoundKey{"a\x00", -2, 258, fromMicros(1), true, []byte{0, 1}}
	expected := "a\x00\x01\x00\x00" + "\x7f\xff\xff\xff\xff\xff\xff\xfe" + "\x00\x00\x00\x00\x00\x00\x01\x02" +
		"\x80\x00\x00\x00\x00\x00\x00\x01" + "\x01" + "\x00\x01\x01\x00\x00"
	codec := newKeyCodec(reflect.TypeFor[compoundKey]())
	if actual := string(codec.encode(nil, unsafe.Pointer(&key))); actual != expected {
		t.Fatalf("got %q, expected %q", actual, expected)
	}
	var decoded compoundKey
	if codec.decode(expected, unsafe.Pointer(&decoded)); !reflect.DeepEqual(decoded, key) {
		t.Fatalf("decoded %v", decoded)
	}
}

func TestScansCoverTheirRangeAcrossPages(t *testing.T) {
	set, start, end := new(SetState[int]), -1000, 1500
	var expected []int
	for member := -2000; member < 2000; member++ {
		if set.Add(member) && member >= start && member < end {
			expected = append(expected, member)
		}
	}
	ascending := slices.Collect(set.Scan(Range[int]{Start: &start, End: &end}))
	descending := slices.Collect(set.Scan(Range[int]{Start: &start, End: &end, Reverse: true}))
	slices.Reverse(descending)
	if len(expected) != 2500 || !slices.Equal(ascending, expected) || !slices.Equal(descending, expected) {
		t.Fatalf("scanned %d and %d members", len(ascending), len(descending))
	}
	if inverted := slices.Collect(set.Scan(Range[int]{Start: &end, End: &start})); inverted != nil {
		t.Fatalf("an inverted range has %v", inverted)
	}
}

func TestMapEntriesCanBeDeletedDuringAScan(t *testing.T) {
	counts := new(MapState[string, []int])
	for index, word := range []string{"f", "", "b", "a", "e", "c", "b"} {
		indices, _ := counts.Get(word)
		counts.Put(word, append(indices, index))
	}
	var actual [][]int
	for word, indices := range counts.All() {
		actual = append(actual, indices)
		counts.Delete(word)
	}
	if !reflect.DeepEqual(actual, [][]int{{1}, {3}, {2, 6}, {5}, {4}, {0}}) || counts.Len() != 0 {
		t.Fatalf("scanned %v, and left %d entries", actual, counts.Len())
	}
}

func TestListGrowsAndShrinksAtBothEnds(t *testing.T) {
	list := new(ListState[string])
	list.PushBack("c")
	list.PushFront("b")
	list.PushFront("a")
	list.PushBack("d")
	front, _ := list.PopFront()
	list.Set(1, "C")
	back, _ := list.PopBack()
	first, _ := list.Get(0)
	_, hasThird := list.Get(2)
	actual := slices.AppendSeq([]string{front, back, first}, list.Backward())
	if hasThird || !slices.Equal(actual, []string{"a", "d", "b", "C", "b"}) {
		t.Fatalf("got %v and %v", actual, hasThird)
	}
}
