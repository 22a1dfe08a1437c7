package gateway

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"strings"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"borgcell/borgmaster/gateway/form"
	"borgcell/cell/api"
	"borgcell/cell/api/apijson"
)

const jsonType = "application/json"

// response is how far the answer has come.
type response struct {
	// A single reply does not stream, and is one of Lines.
	streams bool
	form    form.Form
	// last is the latest message of a stream, or an empty one at its end.
	last proto.Message
	// begun is set once the status has been sent.
	begun bool
	items int
}

func (x *exchange) chooseForm(ctx context.Context) {
	if !x.streams || x.begun {
		return
	}
	method, _ := runtime.RPCMethod(ctx)
	pattern, _ := runtime.HTTPPathPattern(ctx)
	if x.form = form.Of(path.Base(method), pattern); x.form == form.Text && strings.Contains(x.request.Header.Get("Accept"), "json") {
		x.form = form.Lines
	}
}

func (r *response) contentType() string {
	if r.form == form.Text {
		return r.form.MediaType() + "; charset=utf-8"
	}
	return r.form.MediaType()
}

// render returns the next part of the response.
func (r *response) render(message proto.Message) (data []byte, err error) {
	var out bytes.Buffer
	switch r.form {
	case form.Text:
		log := message.(*api.LogsReply).GetLog()
		if log.GetStream() == api.LogData_NOTICE {
			fmt.Fprintf(&out, "[%s]\n", bytes.TrimSpace(log.Data))
		} else {
			out.Write(log.GetData())
		}
	case form.File:
		out.Write(message.(*api.BackupData).Data)
	case form.Lines:
		err = writeMessage(&out, message)
		out.WriteByte('\n')
	case form.List, form.Item:
		err = r.renderPage(&out, message)
	}
	r.begun = true
	return out.Bytes(), err
}

// renderPage goes on with one array, an item to a line, so that a list of any length takes the memory of a page.
func (r *response) renderPage(out *bytes.Buffer, page proto.Message) error {
	field := page.ProtoReflect().Descriptor().Fields().Get(0)
	if r.form == form.List && !r.begun {
		fmt.Fprintf(out, "{%q:[", field.Name())
	}
	for items, i := page.ProtoReflect().Get(field).List(), 0; i < items.Len(); i++ {
		if r.items++; r.items > 1 {
			out.WriteByte(',')
		}
		if r.form == form.List {
			out.WriteByte('\n')
		}
		if err := writeMessage(out, items.Get(i).Message().Interface()); err != nil {
			return err
		}
	}
	return nil
}

func writeMessage(out *bytes.Buffer, message proto.Message) error {
	data, err := apijson.Marshal(message)
	if err != nil {
		return err
	}
	return json.Compact(out, data)
}

// finish writes what follows the last message.
func (x *exchange) finish() {
	err := context.Cause(x.request.Context())
	if err == nil && x.form == form.Item && !x.begun {
		err = status.Errorf(codes.NotFound, "there is nothing at %s", x.request.URL.Path)
	}
	var end []byte
	switch {
	case err != nil && !x.begun:
		Refuse(x.writer, err)
	case err != nil && x.form == form.Lines:
		end = describeError(err)
	case err != nil: // Only a broken transfer can tell the caller that what they have is not all.
		panic(http.ErrAbortHandler)
	case x.streams && !x.begun:
		if x.writer.Header().Set("Content-Type", x.contentType()); x.form == form.List {
			end, _ = x.render(x.last) // It has no item that could fail.
		}
	}
	if err == nil {
		end = append(end, map[form.Form]string{form.List: "\n]}\n", form.Item: "\n"}[x.form]...)
	}
	_, _ = x.writer.Write(end) // The caller has gone.
}
