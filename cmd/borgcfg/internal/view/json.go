// Package view writes what a cell says, as text for people and as JSON for programs.
package view

import (
	"bytes"
	"encoding/json"
	"io"

	"google.golang.org/protobuf/proto"

	"borgcell/cell/api/apijson"
)

// WriteJSON writes value indented, which also undoes the spacing that protojson varies on purpose.
func WriteJSON(w io.Writer, value json.Marshaler) error {
	data, err := value.MarshalJSON()
	if err != nil {
		return err
	}
	var indented bytes.Buffer
	if err := json.Indent(&indented, data, "", "  "); err != nil {
		return err
	}
	_, err = w.Write(append(indented.Bytes(), '\n'))
	return err
}

// WriteJSONLine writes value on one line.
func WriteJSONLine(w io.Writer, value json.Marshaler) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// ArrayWriter writes what WriteJSON would of an array, an item at a time.
type ArrayWriter struct {
	Out   io.Writer
	begun bool
}

// Add writes some items.
func (a *ArrayWriter) Add(items []json.Marshaler) error {
	var text bytes.Buffer
	for _, item := range items {
		data, err := item.MarshalJSON()
		if text.WriteString(map[bool]string{false: "[\n  ", true: ",\n  "}[a.begun]); err == nil {
			a.begun, err = true, json.Indent(&text, data, "  ", "  ")
		}
		if err != nil {
			return err
		}
	}
	_, err := text.WriteTo(a.Out)
	return err
}

// Close ends the array.
func (a *ArrayWriter) Close() error {
	_, err := io.WriteString(a.Out, map[bool]string{false: "[]\n", true: "\n]\n"}[a.begun])
	return err
}

// An object is a message as JSON, with every field, so that scripts need not know the defaults.
type object struct{ proto.Message }

func (o object) MarshalJSON() ([]byte, error) { return apijson.Marshal(o.Message) }

type array[T proto.Message] []T

// Array returns messages as a JSON array, which is [] if there are none.
func Array[T proto.Message](messages []T) json.Marshaler { return array[T](messages) }

func (a array[T]) MarshalJSON() ([]byte, error) {
	data := []byte{'['}
	for i, message := range a {
		item, err := object{message}.MarshalJSON()
		if err != nil {
			return nil, err
		}
		if i > 0 {
			data = append(data, ',')
		}
		data = append(data, item...)
	}
	return append(data, ']'), nil
}
