// The functions of ../conformance/README.md, in Go.
package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"eddy"
)

func init() {
	eddy.Convert("echo", echo).Doc("Gives its input back.")
	eddy.Convert("upper", upper)
	eddy.Convert("reverse", reverse)
	eddy.Convert("wrap", wrap)
	eddy.Convert("sample_environment", sampleEnvironment)
	eddy.Convert("get_local_hour", getLocalHour)
	eddy.Convert("words", words)
	eddy.Convert("scale", scale)
	eddy.Convert("route", route)
	eddy.Convert("rekey", rekey)
	eddy.Convert("stamp", stamp)
	eddy.Convert("inspect", inspect)
	eddy.Convert("bury", bury)
	eddy.Convert("exhume", exhume)
	eddy.Convert("misbehave", misbehave)
	eddy.Trigger("at_least", atLeast)
	eddy.Process("total", (*Total).Record,
		eddy.Control("set", (*Total).Set),
		eddy.EmittingControl("flush", (*Total).Flush),
		eddy.Broadcast[Total]("bonus", (*Bonus).Raise))
	eddy.Process("alarm", (*Alarm).Record, eddy.OnTimer((*Alarm).Ring))
	eddy.Process("bounce", (*Bounce).Record, eddy.EmittingControl("control", (*Bounce).AbsorbItem))
	eddy.Convert("divide", divide)
	eddy.Process("catalog", runCommand)
	eddy.Process("visit", visitRecord, eddy.EmittingControl("control", visitControl))
	eddy.Lookup("fetch", (*Fetch).Request, (*Fetch).Reply,
		eddy.OnTimeout((*Fetch).Timeout), eddy.OnFailure((*Fetch).Failure))
	eddy.Lookup("post", postRequest, postReply)
	eddy.Lookup("cached", cachedRequest, cachedReply)
	eddy.Lookup("query", queryRequest, queryReply)
	eddy.Convert("accrue", accrue)
	eddy.Process("account", (*Account).Record,
		eddy.Input("payment", (*Account).ApplyPayment),
		eddy.Input("inquiry", (*Account).AnswerInquiry),
		eddy.EmittingControl("control", (*Account).ResetBalance),
		eddy.OnTimer((*Account).ReportBalance)).KeepFields()
	eddy.Convert("annotate", annotate).KeepFields()
	eddy.Lookup("add_page", requestPage, emitPage).KeepFields()
	eddy.Aggregate("collect", (*Collect).Add, (*Collect).Merge, (*Collect).Finish)
}

func main() {}

type Item struct {
	ID string
	N  int64
}

func (item Item) check() error {
	switch item.ID {
	case "error":
		return fmt.Errorf("refused %d", item.N)
	case "panic":
		panic(fmt.Sprintf("gave up at %d", item.N))
	case "spin":
		for item.ID == "spin" {
			item.N++
		}
	case "log":
		eddy.LogWarn("saw %d", item.N)
	}
	return nil
}

type Point struct{ X, Y float64 }

type Color string

func (Color) Variants() []string { return []string{"red", "green"} }

type Everything struct {
	Flag     bool
	Signed   int64
	Unsigned uint64
	Number   float64
	Text     string
	Blob     []byte
	At       time.Time
	Any      eddy.JSON[any]
	Maybe    *string
	List     []int64
	Map      map[string]float64
	Points   []Point
	Color    Color
	Kind     string `json:"type" default:"plain"`
}

func echo(everything Everything, _ eddy.None) (Everything, error) { return everything, nil }

func upper(text string, _ eddy.None) (string, error) {
	return strings.Map(func(letter rune) rune {
		if 'a' <= letter && letter <= 'z' {
			return letter - 'a' + 'A'
		}
		return letter
	}, text), nil
}

func reverse(data []byte, _ eddy.None) ([]byte, error) {
	slices.Reverse(data)
	return data, nil
}

func wrap(value eddy.JSON[any], _ eddy.None) (eddy.JSON[any], error) {
	return eddy.JSON[any]{Value: map[string]any{"got": value.Value}}, nil
}

type Sample struct {
	Now           time.Time
	ElapsedMillis float64
	Random        string
}

func sampleEnvironment(eddy.JSON[any], eddy.None) (Sample, error) {
	start := time.Now()
	time.Sleep(30 * time.Millisecond)
	return Sample{time.Now(), time.Since(start).Seconds() * 1000, fmt.Sprint(rand.Uint64())}, nil
}

// getLocalHour exists only in Go. It gives the local hour at 02:00 UTC on 1 June 2024.
func getLocalHour(zone string, _ eddy.None) (int, error) {
	location, err := time.LoadLocation(zone)
	if err != nil {
		return 0, err
	}
	return time.Date(2024, 6, 1, 2, 0, 0, 0, time.UTC).In(location).Hour(), nil
}

func words(text string, _ eddy.None) ([]string, error) {
	return strings.FieldsFunc(text, func(letter rune) bool { return letter == ' ' }), nil
}

type Scaling struct {
	Factor int64
	Offset int64 `default:"0"`
}

func scale(item Item, by Scaling) (Item, error) {
	return Item{item.ID, item.N*by.Factor + by.Offset}, nil
}

type Routed struct {
	Other    *Item   `port:""`
	Negative *string `port:"negative"`
}

func route(item Item, _ eddy.None) (routed Routed, _ error) {
	if item.N > 0 {
		routed.Other = &item
	} else if item.N < 0 {
		routed.Negative = &item.ID
	}
	return routed, nil
}

func rekey(item Item, _ eddy.None) (eddy.Keyed[Item], error) {
	return eddy.Keyed[Item]{Key: item.ID, Value: item}, nil
}

type Envelope struct {
	Key     string       `eddy:"key"`
	Time    *time.Time   `eddy:"time"`
	Headers eddy.Headers `eddy:"headers"`
}

func stamp(item Item, envelope Envelope) (eddy.Timed[eddy.WithHeaders[Item]], error) {
	labelled := eddy.WithHeaders[Item]{Headers: envelope.Headers.With("item", item.ID), Value: item}
	return eddy.Timed[eddy.WithHeaders[Item]]{Time: time.Unix(item.N, 0), Value: labelled}, nil
}

type Seen struct {
	Key    string
	Time   *time.Time
	Header *string
}

func header(headers eddy.Headers, name string) *string {
	if value, ok := headers.Get(name); ok {
		return &value
	}
	return nil
}

func inspect(_ Item, envelope Envelope) (Seen, error) {
	return Seen{envelope.Key, envelope.Time, header(envelope.Headers, "item")}, nil
}

func bury(item Item, _ eddy.None) (eddy.Entry[Item], error) {
	return eddy.Entry[Item]{Value: item, Tombstone: item.N < 0}, nil
}

func exhume(entry eddy.Entry[Item], _ eddy.None) (string, error) {
	if entry.Tombstone {
		return "tombstone", nil
	}
	return entry.Value.ID, nil
}

func misbehave(item Item, _ eddy.None) (Item, error) { return item, item.check() }

func atLeast(item Item, config struct{ Limit int64 }) (bool, error) {
	return item.N >= config.Limit, item.check()
}

type Total struct{ Sum int64 }

type Bonus struct{ Amount int64 }

type TotalParams struct {
	Key   string `eddy:"key"`
	Bonus Bonus  `eddy:"shared"`
}

type Sum struct {
	Key string
	Sum int64
}

func (t *Total) Record(item Item, p TotalParams) (Sum, error) {
	t.Sum += item.N
	return Sum{p.Key, t.Sum + p.Bonus.Amount}, item.check()
}

func (t *Total) Set(item Item, _ eddy.None) error {
	t.Sum = item.N
	return nil
}

func (t *Total) Flush(_ Item, p TotalParams) (Sum, error) {
	sum := t.Sum
	*t = Total{}
	return Sum{p.Key, sum}, nil
}

func (b *Bonus) Raise(item Item, _ eddy.None) error {
	b.Amount += item.N
	return item.check()
}

type Alarm struct{ Due *time.Time }

type AlarmParams struct {
	Wall   bool         `default:"false"`
	Key    string       `eddy:"key"`
	Time   *time.Time   `eddy:"time"`
	Now    time.Time    `eddy:"now"`
	Timers *eddy.Timers `eddy:"timers"`
}

type Rang struct {
	Key  string
	At   time.Time
	Wall bool
}

func (a *Alarm) Record(item Item, p AlarmParams) (eddy.None, error) {
	clock, from := eddy.EventClock, p.Time
	if p.Wall {
		clock, from = eddy.WallClock, &p.Now
	}
	if from == nil {
		return eddy.None{}, errors.New("no time")
	}
	if a.Due != nil {
		p.Timers.Cancel(clock, *a.Due)
	}
	due := from.Add(time.Duration(item.N) * time.Millisecond)
	a.Due = &due
	p.Timers.Set(clock, due)
	return eddy.None{}, nil
}

func (a *Alarm) Ring(timer eddy.Timer, p AlarmParams) (Rang, error) {
	*a = Alarm{}
	return Rang{p.Key, timer.At, timer.Clock == eddy.WallClock}, nil
}

type Bounce struct{ Digest int64 }

func (b *Bounce) Record(item Item, none eddy.None) ([]Item, error) {
	item, err := b.AbsorbItem(item, none)
	if item.N%10 == 0 {
		return []Item{item, {"digest", -b.Digest}}, err
	}
	return []Item{item}, err
}

func (b *Bounce) AbsorbItem(item Item, _ eddy.None) (Item, error) {
	b.Digest = (b.Digest*31 + item.N) % 1_000_003
	return item, item.check()
}

type DivideParams struct {
	Key string `eddy:"key"`
}

func divide(item Item, p DivideParams) ([]Item, error) {
	id := item.ID
	if item.N == 77 {
		id = "error"
	}
	return []Item{{p.Key, item.N >> 1}, {id, item.N >> 2}}, item.check()
}

type Page struct {
	Label string
	Next  *string
}

type Fetched struct {
	ID    string
	Label string
	Hops  uint64
}

type Fetch struct{ Hops uint64 }

func (f *Fetch) ask(id string) eddy.Next[Fetched] {
	f.Hops++
	return eddy.Ask[Fetched](eddy.Get("/items").Segment(id))
}

func (f *Fetch) give(item Item, label string) eddy.Next[Fetched] {
	return eddy.Done(Fetched{item.ID, label, f.Hops})
}

func (f *Fetch) Request(item Item, _ eddy.None) (eddy.Next[Fetched], error) {
	if item.ID == "skip" {
		return f.give(item, "skipped"), nil
	}
	return f.ask(item.ID), item.check()
}

func (f *Fetch) Reply(item Item, page *Page, _ eddy.None) (eddy.Next[Fetched], error) {
	switch {
	case page == nil:
		return f.give(item, "missing"), nil
	case page.Next != nil:
		return f.ask(*page.Next), nil
	}
	return f.give(item, page.Label), nil
}

func (f *Fetch) Timeout(item Item, _ eddy.None) (eddy.Next[Fetched], error) {
	return f.give(item, "timeout"), nil
}

func (f *Fetch) Failure(item Item, cause string, _ eddy.None) (eddy.Next[Fetched], error) {
	if cause == "" {
		return f.give(item, "failure with no cause"), nil
	}
	return f.give(item, "failure"), nil
}

type Posted struct {
	Status uint64
	Header *string
	Body   string
}

func postRequest(_ *eddy.None, item Item, _ eddy.None) (eddy.Request, error) {
	return eddy.Post("/echo", []byte(item.ID)).Query("id", item.ID).Header("x-n", strconv.FormatInt(item.N, 10)), nil
}

func postReply(_ *eddy.None, _ Item, reply eddy.Reply[string], _ eddy.None) (Posted, error) {
	return Posted{uint64(reply.Status), header(reply.Headers, "x-echo"), reply.Body}, nil
}

func cachedRequest(_ *eddy.None, item Item, _ eddy.None) (eddy.Request, error) {
	return eddy.Redis("GET", item.ID), nil
}

func cachedReply(_ *eddy.None, _ Item, value *string, _ eddy.None) (string, error) {
	if value == nil {
		return "missing", nil
	}
	return *value, nil
}

func queryRequest(_ *eddy.None, item Item, _ eddy.None) (eddy.Request, error) {
	if item.N < 0 {
		return eddy.SQL(&item.ID, nil), nil
	}
	n := strconv.FormatInt(item.N, 10)
	return eddy.SQL(&item.ID, &n), nil
}

func queryReply(_ *eddy.None, _ Item, row eddy.JSON[any], _ eddy.None) (eddy.JSON[any], error) {
	return row, nil
}

type Collect struct {
	Sum int64
	IDs []string
}

type Pane struct {
	Key    string       `eddy:"key"`
	Window *eddy.Window `eddy:"window"`
}

type Collected struct {
	Key        string
	Start, End *time.Time
	Sum        int64
	IDs        []string
}

func (c *Collect) Add(item Item, _ eddy.None) error {
	c.Sum += item.N
	c.IDs = append(c.IDs, item.ID)
	return item.check()
}

func (c *Collect) Merge(later Collect) error {
	c.Sum += later.Sum
	c.IDs = append(c.IDs, later.IDs...)
	return nil
}

func (c *Collect) Finish(pane Pane) (Collected, error) {
	collected := Collected{Key: pane.Key, Sum: c.Sum, IDs: c.IDs}
	if pane.Window != nil {
		collected.Start, collected.End = &pane.Window.Start, &pane.Window.End
	}
	return collected, nil
}
