// Keeps each sensor's readings in a band, by feeding back a factor that scales the next one.
package main

import "eddy"

func init() {
	eddy.Process("adjust", (*Adjust).Record, eddy.Control("control", (*Adjust).SetFactor)).
		Doc("Scales a reading by its sensor's factor. A control sets the factor.")
	eddy.Trigger("out_of_band", outOfBand).Doc("Fires above the band, or below it while the sensor is being held back.")
	eddy.Convert("to_control", toControl).
		Doc("Gives the next factor: a tenth lower above the band, and otherwise a tenth higher, up to 1.")
	eddy.Convert("to_row", toRow).Doc("Gives a reading the column names of a table.")
	eddy.Aggregate("stats", (*Stats).Add, (*Stats).Merge, (*Stats).Finish).
		Doc("Counts a sensor's readings in a window, and finds the highest.")
}

func main() {}

type Reading struct {
	ID    string
	Seq   uint64
	Value float64
}

type Adjusted struct {
	ID     string
	Seq    uint64
	Value  float64
	Factor float64
}

type Adjust struct {
	Factor float64 `default:"1.0"`
}

func (a *Adjust) Record(reading Reading, _ eddy.None) (Adjusted, error) {
	return Adjusted{reading.ID, reading.Seq, reading.Value * a.Factor, a.Factor}, nil
}

func (a *Adjust) SetFactor(factor float64, _ eddy.None) error {
	a.Factor = factor
	return nil
}

type Band struct{ Low, High float64 }

func outOfBand(adjusted Adjusted, band Band) (bool, error) {
	return adjusted.Value > band.High || (adjusted.Value < band.Low && adjusted.Factor < 1), nil
}

type Ceiling struct{ High float64 }

func toControl(adjusted Adjusted, ceiling Ceiling) (float64, error) {
	if adjusted.Value > ceiling.High {
		return adjusted.Factor * 0.9, nil
	}
	return min(adjusted.Factor*1.1, 1), nil
}

type TimedReading struct {
	ID    string
	Ts    int64
	Value float64
}

type Row struct {
	Sensor string
	At     int64
	Kpa    float64
}

func toRow(reading TimedReading, _ eddy.None) (Row, error) {
	return Row{Sensor: reading.ID, At: reading.Ts, Kpa: reading.Value}, nil
}

type Level struct{ Value float64 }

type Stats struct {
	Count uint64
	Max   float64
}

type Pane struct {
	ID     string      `eddy:"key"`
	Window eddy.Window `eddy:"window"`
}

type Summary struct {
	ID string
	// Unix milliseconds.
	Start int64
	Count uint64
	Max   float64
}

func (s *Stats) Add(level Level, _ eddy.None) error {
	return s.Merge(Stats{Count: 1, Max: level.Value})
}

func (s *Stats) Merge(later Stats) error {
	if later.Count > 0 && (s.Count == 0 || later.Max > s.Max) {
		s.Max = later.Max
	}
	s.Count += later.Count
	return nil
}

func (s *Stats) Finish(pane Pane) (Summary, error) {
	return Summary{pane.ID, pane.Window.Start.UnixMilli(), s.Count, s.Max}, nil
}
