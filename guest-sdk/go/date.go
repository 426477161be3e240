package eddy

import (
	"fmt"
	"time"
)

const secondsPerDay = 86_400

// A Date is a calendar day, with no time zone. In JSON it is a string such as "2024-05-31". The zero value is 1970-01-01.
type Date struct{ unixDays int32 }

// NewDate normalizes its arguments as time.Date does, so October 32 is November 1.
func NewDate(year int, month time.Month, day int) Date {
	return Date{}.AddDays(int(time.Date(year, month, day, 0, 0, 0, 0, time.UTC).Unix() / secondsPerDay))
}

// DateOf returns the date of t in its own location.
func DateOf(t time.Time) Date { return NewDate(t.Date()) }

// ParseDate reads text such as "2024-05-31".
func ParseDate(text string) (Date, error) {
	midnight, err := time.Parse(time.DateOnly, text)
	if err != nil {
		return Date{}, fmt.Errorf("%q is not a date such as 2024-05-31", text)
	}
	return DateOf(midnight), nil
}

// AddDays saturates at 2^31 days from 1970. The host rejects a date beyond the year 9999.
func (d Date) AddDays(dayCount int) Date {
	const limit = 1<<31 - 1
	return Date{int32(min(max(d.UnixDays()+min(max(dayCount, -2*limit), 2*limit), -limit), limit))}
}

// UnixDays returns the number of days from 1970-01-01.
func (d Date) UnixDays() int { return int(d.unixDays) }

// Time returns the date's midnight in UTC.
func (d Date) Time() time.Time { return time.Unix(int64(d.unixDays)*secondsPerDay, 0).UTC() }

func (d Date) String() string { return d.Time().Format(time.DateOnly) }

// MarshalText implements encoding.TextMarshaler.
func (d Date) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Date) UnmarshalText(text []byte) (err error) {
	*d, err = ParseDate(string(text))
	return err
}
