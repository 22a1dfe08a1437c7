package gateway

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"borgcell/cell/api"
)

// script answers a stream with its replies, and then its end.
type script struct {
	namer
	grpc.ClientStream
	replies []proto.Message
	end     error
}

func (s *script) NewStream(context.Context, *grpc.StreamDesc, string, ...grpc.CallOption) (grpc.ClientStream, error) {
	return s, nil
}
func (*script) Header() (metadata.MD, error) { return nil, nil }
func (*script) SendMsg(any) error            { return nil }
func (*script) CloseSend() error             { return nil }

func (s *script) RecvMsg(into any) error {
	if len(s.replies) == 0 {
		return s.end
	}
	proto.Merge(into.(proto.Message), s.replies[0])
	s.replies = s.replies[1:]
	return nil
}

func TestStreamsTakeTheirFormsAndNeverPassForWholeWhenTheyFail(t *testing.T) {
	pools := func(names ...string) proto.Message {
		page := &api.PoolPage{}
		for _, name := range names {
			page.Pools = append(page.Pools, &api.PoolStatus{Name: name})
		}
		return page
	}
	pool := func(name string) string { return `{"name":"` + name + `","machines":0,"owners":[]}` }
	log := func(stream api.LogData_Stream, text string) proto.Message {
		return &api.LogsReply{Log: &api.LogData{Stream: stream, Data: []byte(text)}}
	}
	lost, lostText := status.Error(codes.Unavailable, "lost"), `{"error":{"code":"UNAVAILABLE","message":"lost"}}`+"\n"
	type replies = []proto.Message
	for _, c := range []struct {
		path            string
		replies         replies
		end             error
		status          int
		mediaType, body string
		broken          bool
	}{
		{"pools", nil, io.EOF, 200, jsonType, "{\"pools\":[\n]}\n", false},
		{"pools", replies{pools(), pools("a", "b"), pools("c")}, io.EOF, 200, jsonType, "{\"pools\":[\n" + pool("a") + ",\n" + pool("b") + ",\n" + pool("c") + "\n]}\n", false},
		{"pools", nil, lost, 503, jsonType, lostText, false},
		{"pools", replies{pools("a")}, lost, 200, jsonType, "{\"pools\":[\n" + pool("a"), true},
		{"pools/a", replies{pools("a")}, io.EOF, 200, jsonType, pool("a") + "\n", false},
		{"pools/a", nil, io.EOF, 404, jsonType, `{"error":{"code":"NOT_FOUND","message":"there is nothing at /v1/pools/a"}}` + "\n", false},
		{"jobs/watch", replies{&api.JobPage{}}, lost, 200, "application/x-ndjson", `{"jobs":[]}` + "\n" + lostText, false},
		{"jobs/a/b/logs", replies{log(api.LogData_STDOUT, "<b>"), log(api.LogData_STDERR, "\n"), log(api.LogData_NOTICE, "cut")}, io.EOF, 200, "text/plain", "<b>\n[cut]\n", false},
		{"jobs/a/b/logs", nil, io.EOF, 200, "text/plain", "", false},
		{"backup", replies{&api.BackupData{Data: []byte{0, 1}}}, lost, 200, "application/octet-stream", "\x00\x01", true},
	} {
		server := httptest.NewServer(serve(&script{replies: c.replies, end: c.end}))
		response, err := http.Get(server.URL + Prefix + c.path)
		if err != nil {
			t.Fatal(err)
		}
		body, err := io.ReadAll(response.Body)
		response.Body.Close()
		server.Close()
		if mediaType := response.Header.Get("Content-Type"); response.StatusCode != c.status || !strings.HasPrefix(mediaType, c.mediaType) || string(body) != c.body || (err != nil) != c.broken {
			t.Errorf("%s with %v and then %v gives %d, %s, %q, %v", c.path, c.replies, c.end, response.StatusCode, mediaType, body, err)
		}
	}
}

func TestNothingInARequestIsIgnored(t *testing.T) {
	handler := serve(namer{})
	for _, c := range []struct {
		request, body string
		status        int
		message       string
	}{
		{"POST jobs?dry_run=true&allowDisruption=1", "\ufeff" + `{"jobs": []}`, 409, "<Submit>"},
		{"POST jobs", "\xff\xfe{\x00}\x00\r\x00\n\x00", 409, "<Submit>"},
		{"POST jobs", `{"jobs": [{"shell": "\"` + strings.Repeat("{", MaxObjects) + `"}]}`, 409, "<Submit>"},
		{"POST jobs", `{"jobs": [` + strings.Repeat("{},", MaxObjects) + `{}]}`, 400, "limit of 250000 objects"},
		{"POST jobs?dryrun=true", `{}`, 400, `"dryrun" is not a parameter here`},
		{"POST jobs?dry_run=perhaps", `{}`, 400, "dry_run"},
		{"POST jobs?dry_run=true;prune=true", `{}`, 400, "semicolon"},
		{"POST jobs?file.cell=other", `{}`, 400, "takes file in its body"},
		{"POST jobs", `{"jobs": [{"title": "web"}]}`, 400, `unknown field "title"`},
		{"POST jobs", `{} {}`, 400, "after top-level value"},
		{"POST jobs", `service(name = "web")`, 400, "not this route's JSON"},
		{"POST jobs", strings.Repeat(" ", api.MaxMessageSize+1), 413, "limit of 32MiB"},
		{"POST jobs/a/b/rollback?dry_run=true", ``, 400, "takes dry_run in its body"},
		{"DELETE volumes/a/b", `{"dry_run": true}`, 400, "takes no body"},
		{"DELETE volumes/a/b?dry_run.x=true", ``, 400, "dry_run"},
		{"POST jobs/a/b/scale", ``, 400, `needs "replicas"`},
		{"POST jobs/a/b/scale", `{"replicas": null}`, 400, `needs "replicas"`},
		{"GET jobs/web", ``, 404, "/v1/jobs/OWNER/NAME"},
		{"PUT jobs", ``, 405, "takes no PUT"},
	} {
		verb, target, _ := strings.Cut(c.request, " ")
		recorder := httptest.NewRecorder()
		// With no length declared, as in a chunked body.
		handler.ServeHTTP(recorder, httptest.NewRequest(verb, Prefix+target, io.MultiReader(strings.NewReader(c.body))))
		var reply struct{ Error struct{ Message string } }
		if err := json.Unmarshal(recorder.Body.Bytes(), &reply); err != nil || recorder.Code != c.status || !strings.Contains(reply.Error.Message, c.message) {
			t.Errorf("%s with %.40s gives %d %s", c.request, c.body, recorder.Code, recorder.Body)
		}
	}
}
