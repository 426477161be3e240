package main

import (
	"testing"

	"eddy"
)

func TestAKeyStartsUnscaled(t *testing.T) {
	state := eddy.Default[Adjust]()
	adjusted, err := state.Record(Reading{ID: "a", Value: 80}, eddy.None{})
	if err != nil || adjusted.Value != 80 {
		t.Fatalf("got %v, %v", adjusted, err)
	}
}
