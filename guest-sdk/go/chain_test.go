package eddy

import (
	"slices"
	"testing"
	"time"
)

type lastSeen struct{ At time.Time }

// runChained gives each byte of values to the process function as a record of one key.
func runChained(process *Definition, loop *chain, values ...byte) *sink {
	e := &events{records: &batch{values: cells{data: string(values)}}, states: cells{ends: []uint32{0}}, chain: loop}
	for row := range values {
		e.records.values.ends = append(e.records.values.ends, uint32(row+1))
		e.kinds, e.slots = append(e.kinds, recordKind), append(e.slots, 0)
	}
	results := new(sink)
	process.instantiate().process.run(e, results)
	return results
}

func TestChainedControlsAreFirstInFirstOut(t *testing.T) {
	echo := func(_ *gauge, value uint8, _ None) (uint8, error) { return value, nil }
	process := Process("echo", echo, EmittingControl("control", echo))
	trigger := Trigger("above_one", func(value uint8, _ None) (bool, error) { return value > 1, nil }).instantiate()
	convert := Convert("divide", func(value uint8, _ None) ([]*uint8, error) {
		half, quarter := value/2, value/4
		return []*uint8{&half, &quarter}, nil
	}).instantiate()

	loop := &chain{trigger: trigger, convert: convert, maxControls: 5}
	results := runChained(process, loop, 1, 4)
	if expected := []byte{1, 4, 2, 1, 1, 0}; !slices.Equal(results.values.data, expected) || loop.controlCount != 4 {
		t.Errorf("expected %v and 4 controls, found %v and %d", expected, results.values.data, loop.controlCount)
	}
	if runChained(process, &chain{trigger: trigger, convert: convert, maxControls: 4}, 4).failures == nil {
		t.Error("a row with 4 controls succeeded with maxControls = 4")
	}
}

func TestChainedControlSeesDecodedState(t *testing.T) {
	nanoseconds := 0
	process := Process("last_seen", func(state *lastSeen, value uint8, _ None) (uint8, error) {
		state.At = time.Unix(0, 1999)
		return value, nil
	}, Control("control", func(state *lastSeen, _ uint8, _ None) error {
		nanoseconds = state.At.Nanosecond()
		return nil
	}))
	if runChained(process, &chain{maxControls: 2}, 0); nanoseconds != 1000 {
		t.Errorf("expected 1000 ns, found %d", nanoseconds)
	}
}
