package main

import (
	"time"

	"eddy"
)

type Amounts struct {
	Large eddy.Decimal `decimal:"38,10"`
	Day   eddy.Date
	Small eddy.Decimal  `decimal:"6,2" default:"1.5"`
	Due   eddy.Date     `default:"2000-02-29"`
	Maybe *eddy.Decimal `decimal:"6,2"`
	Days  []eddy.Date
	Rates map[string]eddy.Decimal `decimal:"6,2"`
}

type AccrueParams struct {
	Fee      eddy.Decimal `decimal:"38,10"`
	Earliest eddy.Date
}

func accrue(amounts Amounts, p AccrueParams) (_ Amounts, err error) {
	amounts.Large, err = amounts.Large.Add(p.Fee)
	amounts.Day = amounts.Day.AddDays(1)
	if amounts.Due.UnixDays() < p.Earliest.UnixDays() {
		amounts.Due = p.Earliest
	}
	return amounts, err
}

type Charge struct {
	Amount eddy.Decimal `decimal:"6,2"`
	Day    eddy.Date
}

type Payment struct {
	Paid eddy.Decimal `decimal:"6,2"`
	At   time.Time
}

type Balance struct {
	Balance  eddy.Decimal `decimal:"6,2"`
	DayTotal *eddy.Decimal
}

type Account struct {
	Balance eddy.Decimal `decimal:"6,2"`
	LastDay *eddy.Date
}

type AccountParams struct {
	DayTotals *eddy.MapState[eddy.Date, eddy.Decimal] `eddy:"state"`
	Timers    *eddy.Timers                            `eddy:"timers"`
}

func (a *Account) Record(charge Charge, p AccountParams) (Balance, error) {
	dayTotal, _ := p.DayTotals.Get(charge.Day)
	dayTotal, err := dayTotal.Add(charge.Amount)
	if err != nil {
		return Balance{}, err
	}
	p.DayTotals.Put(charge.Day, dayTotal)
	a.LastDay = &charge.Day
	a.Balance, err = a.Balance.Add(charge.Amount)
	return Balance{a.Balance, &dayTotal}, err
}

func (a *Account) ApplyPayment(payment Payment, p AccountParams) (_ eddy.None, err error) {
	a.Balance, err = a.Balance.Sub(payment.Paid)
	p.Timers.Set(eddy.EventClock, payment.At.Add(5*time.Second))
	return eddy.None{}, err
}

func (a *Account) AnswerInquiry(Item, eddy.None) (Balance, error) {
	return Balance{Balance: a.Balance}, nil
}

func (a *Account) ResetBalance(Balance, eddy.None) (Balance, error) {
	a.Balance = eddy.Decimal{}
	return Balance{}, nil
}

func (a *Account) ReportBalance(eddy.Timer, eddy.None) (Balance, error) {
	return Balance{Balance: a.Balance}, nil
}

type Note struct {
	Note string
	N    int64
}

func annotate(item Item, _ eddy.None) (notes []Note, err error) {
	for n := range item.N {
		notes = append(notes, Note{item.ID, n})
	}
	return notes, item.check()
}

func requestPage(_ *eddy.None, item Item, _ eddy.None) (eddy.Request, error) {
	return eddy.Get("/items").Segment(item.ID), nil
}

func emitPage(_ *eddy.None, _ Item, page Page, _ eddy.None) (Page, error) { return page, nil }
