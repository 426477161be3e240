package eddy

import (
	"net/url"
	"slices"
	"strings"
)

// A Request says what to ask. The address, the SQL text and the credentials are in the job.
type Request struct {
	// The HTTP method or the Redis command.
	Method string
	// The path and query, percent-encoded, under the job's URL.
	Path    string
	Headers Headers
	Body    []byte
	// The Redis command's arguments, or the statement's parameters, with nil for NULL.
	Arguments []*string
}

// Get is an HTTP request. The path is used as it is; add a record's data with Segment and Query.
func Get(path string) Request { return Request{Method: "GET", Path: path} }

// Post is an HTTP request. The path is used as it is; add a record's data with Segment and Query.
func Post(path string, body []byte) Request { return Request{Method: "POST", Path: path, Body: body} }

// Redis is a command.
func Redis(command string, arguments ...string) Request {
	request := Request{Method: command}
	for _, argument := range arguments {
		request.Arguments = append(request.Arguments, &argument)
	}
	return request
}

// SQL runs the job's statement, with these as $1, $2 and so on, and nil for NULL.
func SQL(parameters ...*string) Request { return Request{Arguments: slices.Clone(parameters)} }

// Segment adds one segment to the path, escaped.
func (r Request) Segment(segment string) Request {
	path, query, hasQuery := strings.Cut(r.Path, "?")
	r.Path = strings.TrimSuffix(path, "/") + "/" + escape(segment)
	if hasQuery {
		r.Path += "?" + query
	}
	return r
}

// Query adds a query parameter, escaped.
func (r Request) Query(name, value string) Request {
	separator := "?"
	if strings.Contains(r.Path, "?") {
		separator = "&"
	}
	r.Path += separator + escape(name) + "=" + escape(value)
	return r
}

// Header sets an HTTP header.
func (r Request) Header(name, value string) Request {
	r.Headers = r.Headers.With(name, value)
	return r
}

// escape leaves only the unreserved characters of RFC 3986, so its result suits both a path and a query.
func escape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }

// Next is for a lookup handler that sometimes asks and sometimes has its answer. Make one with Ask or Done.
type Next[T any] struct {
	Value   T
	Request *Request
}

// Ask makes a further request.
func Ask[T any](request Request) Next[T] { return Next[T]{Request: &request} }

// Done gives the lookup's output.
func Done[T any](value T) Next[T] { return Next[T]{Value: value} }

// A Reply is an answer with its HTTP status and headers. Reply[*T] also takes a missing one.
type Reply[T any] struct {
	Body T
	// 0 for Redis and SQL.
	Status  int
	Headers Headers
}
