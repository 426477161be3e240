package main

import "eddy"

func init() {
	eddy.Process("adjust", (*Adjust).Record, eddy.Control("control", (*Adjust).SetFactor)).
		Doc("Scales a reading by its sensor's factor. A control sets the factor.")
	eddy.Trigger("too_high", tooHigh)
	eddy.Convert("to_control", toControl)
}

// The host calls the registered functions, and never main.
func main() {}

type Reading struct {
	ID    string
	Value float64
}

type Adjusted struct {
	ID     string
	Value  float64
	Factor float64
}

// Adjust is the state. The host keeps one for each key.
type Adjust struct {
	Factor float64 `default:"1.0"`
}

func (a *Adjust) Record(reading Reading, _ eddy.None) (Adjusted, error) {
	return Adjusted{ID: reading.ID, Value: reading.Value * a.Factor, Factor: a.Factor}, nil
}

func (a *Adjust) SetFactor(factor float64, _ eddy.None) error {
	a.Factor = factor
	return nil
}

// Config is filled from the node's `config` in the job.
type Config struct{ Limit float64 }

func tooHigh(adjusted Adjusted, config Config) (bool, error) {
	return adjusted.Value > config.Limit, nil
}

func toControl(adjusted Adjusted, _ eddy.None) (float64, error) {
	return adjusted.Factor / 2, nil
}
