package main

import (
	"fmt"

	"eddy"
)

type Command struct {
	Op string
	ID string `default:""`
	N  int64  `default:"0"`
}

type Listing struct{ Values []string }

func (l *Listing) appendValue(value any) {
	switch value {
	case true:
		value = 1
	case false:
		value = 0
	}
	l.Values = append(l.Values, fmt.Sprint(value))
}

func (l *Listing) appendOptional(value any, exists bool) {
	if !exists {
		value = "none"
	}
	l.appendValue(value)
}

type CatalogParams struct {
	Counts  *eddy.MapState[string, int64] `eddy:"state"`
	Points  *eddy.MapState[Item, Point]   `eddy:"state"`
	Seen    *eddy.SetState[int64]         `eddy:"state"`
	History *eddy.ListState[string]       `eddy:"state"`
}

func runCommand(_ *eddy.None, command Command, p CatalogParams) (listing Listing, err error) {
	id, n := command.ID, command.N
	switch command.Op {
	case "add":
		count, _ := p.Counts.Get(id)
		p.Counts.Put(id, count+n)
		p.Points.Put(Item{id, n}, Point{float64(n), 0.5})
		listing.appendValue(count + n)
		listing.appendValue(p.Seen.Add(n))
		p.History.PushBack(id)
		err = Item{id, n}.check()
	case "remove":
		listing.appendValue(p.Counts.Delete(id))
		listing.appendValue(p.Seen.Delete(n))
	case "get":
		listing.appendOptional(p.Counts.Get(id))
		listing.appendValue(p.Seen.Contains(n))
		listing.appendOptional(p.History.Get(int(n)))
	case "count":
		for _, count := range []int{p.Counts.Len(), p.Points.Len(), p.Seen.Len(), p.History.Len()} {
			listing.appendValue(count)
		}
	case "dump":
		for id, count := range p.Counts.All() {
			listing.appendValue(fmt.Sprintf("%s=%d", id, count))
		}
		for item, point := range p.Points.All() {
			listing.appendValue(fmt.Sprintf("%s/%d=%.0f", item.ID, item.N, point.X))
		}
		for member := range p.Seen.All() {
			listing.appendValue(member)
		}
		for id := range p.History.All() {
			listing.appendValue(id)
		}
	case "range":
		end := n + 10
		for _, isReverse := range []bool{false, true} {
			for member := range p.Seen.Scan(eddy.Range[int64]{Start: &n, End: &end, Reverse: isReverse}) {
				listing.appendValue(member)
			}
		}
	case "push_front":
		p.History.PushFront(id)
	case "pop":
		listing.appendOptional(p.History.PopFront())
		listing.appendOptional(p.History.PopBack())
	case "fill":
		for member := range n {
			p.Seen.Add(member)
		}
		for _, isReverse := range []bool{false, true} {
			var sum int64
			for member := range p.Seen.Scan(eddy.Range[int64]{Reverse: isReverse}) {
				sum += member
			}
			listing.appendValue(sum)
		}
	case "clear":
		p.Counts.Clear()
		p.Points.Clear()
		p.Seen.Clear()
		p.History.Clear()
	}
	return listing, err
}

type VisitParams struct {
	Visited *eddy.SetState[int64] `eddy:"state"`
}

func visitRecord(state *eddy.None, item Item, p VisitParams) (*Item, error) {
	output, err := visitControl(state, item, p)
	if output != nil {
		output.N += int64(p.Visited.Len())
	}
	return output, err
}

func visitControl(_ *eddy.None, item Item, p VisitParams) (*Item, error) {
	if !p.Visited.Add(item.N) {
		return nil, item.check()
	}
	return &item, item.check()
}
