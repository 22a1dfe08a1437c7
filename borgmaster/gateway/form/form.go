// Package form says how the messages of a stream make an HTTP response. The gateway and its OpenAPI file both go by it.
package form

import "strings"

// Form is the shape of a response.
type Form int

// The forms.
const (
	// Lines is one message on each line, sent as it comes.
	Lines Form = iota
	// List is one page that has the items of all.
	List
	// Item is the one item of a list.
	Item
	// Text is the output in a log, for those who do not ask for Lines.
	Text
	// File is the bytes of a file.
	File
)

// Of returns the form of a method that streams, on one of its paths.
func Of(method, path string) Form {
	switch {
	case method == "Logs":
		return Text
	case method == "Backup":
		return File
	case !strings.HasPrefix(method, "List"):
		return Lines
	case strings.HasSuffix(path, "}"):
		return Item
	}
	return List
}

// MediaType returns the Content-Type, less any parameters.
func (f Form) MediaType() string {
	return [...]string{Lines: "application/x-ndjson", List: "application/json", Item: "application/json", Text: "text/plain", File: "application/octet-stream"}[f]
}
