// Package view writes what a cell says, as text for people and as JSON for programs.
package view

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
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

// An object is a message as JSON, with every field, so that scripts need not know the defaults.
type object struct{ proto.Message }

func (o object) MarshalJSON() ([]byte, error) {
	message := o.ProtoReflect()
	if !message.IsValid() {
		return []byte("null"), nil
	}
	data, err := protojson.MarshalOptions{UseProtoNames: true, EmitUnpopulated: true}.Marshal(o.Message)
	if err != nil {
		return nil, err
	}
	// protojson leaves out optional fields even so, and exit_code is one.
	for fields, i := message.Descriptor().Fields(), 0; i < fields.Len(); i++ {
		if field := fields.Get(i); field.HasOptionalKeyword() && !message.Has(field) {
			data = fmt.Appendf(data[:len(data)-1], ",%q:null}", field.Name())
		}
	}
	return data, nil
}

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
