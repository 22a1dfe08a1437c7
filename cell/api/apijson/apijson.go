// Package apijson writes messages as both borgcfg and the HTTP API show them.
package apijson

import (
	"fmt"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// Marshal writes every field, so that scripts need not know the defaults. Its spacing varies.
func Marshal(m proto.Message) ([]byte, error) {
	message := m.ProtoReflect()
	if !message.IsValid() {
		return []byte("null"), nil
	}
	data, err := protojson.MarshalOptions{UseProtoNames: true, EmitUnpopulated: true}.Marshal(m)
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
