package gateway

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path"
	"regexp"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"

	"borgcell/borgmaster/gateway/form"
	"borgcell/cell/api"
)

const remedy = "give it a line in borgmaster/gateway/routes.yaml, and run `go generate ./cell`"

// namer refuses every call with the name of its method.
type namer struct{}

func (namer) Invoke(_ context.Context, method string, _, _ any, _ ...grpc.CallOption) error {
	return status.Error(codes.Aborted, "<"+path.Base(method)+">")
}

func (n namer) NewStream(ctx context.Context, _ *grpc.StreamDesc, method string, _ ...grpc.CallOption) (grpc.ClientStream, error) {
	return nil, n.Invoke(ctx, method, nil, nil)
}

func serve(connection grpc.ClientConnInterface) http.Handler {
	return New(func(*http.Request) (grpc.ClientConnInterface, bool, error) { return connection, true, nil })
}

type description struct {
	Paths       map[string]map[string]struct{ OperationID string }
	Definitions map[string]struct{ Properties map[string]json.RawMessage }
}

func described(t *testing.T) (d description) {
	if err := json.Unmarshal(openAPI, &d); err != nil {
		t.Fatal(err)
	}
	return d
}

func masterMethods() (methods []protoreflect.MethodDescriptor) {
	all := api.File_cell_api_master_proto.Services().ByName("Master").Methods()
	for i := range all.Len() {
		methods = append(methods, all.Get(i))
	}
	return methods
}

func TestEveryMethodHasARouteThatIsDescribedAndLeadsToIt(t *testing.T) {
	handler, reached := serve(namer{}), map[string]bool{}
	for template, operations := range described(t).Paths {
		for verb, operation := range operations {
			method, body := strings.TrimRight(operation.OperationID, "0123456789"), ""
			if method == "Scale" {
				body = `{"replicas": 0}`
			}
			recorder := httptest.NewRecorder()
			handler.ServeHTTP(recorder, httptest.NewRequest(strings.ToUpper(verb), regexp.MustCompile(`{\w+}`).ReplaceAllString(template, "x"), strings.NewReader(body)))
			var reply struct{ Error struct{ Message string } }
			if err := json.Unmarshal(recorder.Body.Bytes(), &reply); err != nil || reply.Error.Message != "<"+method+">" {
				t.Errorf("%s %s should reach %s, and gives %s", verb, template, method, recorder.Body)
			}
			reached[method] = true
		}
	}
	for _, method := range masterMethods() {
		if !reached[string(method.Name())] {
			t.Errorf("%s has no route: %s", method.Name(), remedy)
		}
	}
}

func TestTheOpenAPIFileHasEveryFieldOfEveryReply(t *testing.T) {
	definitions := described(t).Definitions
	for _, method := range masterMethods() {
		reply := method.Output()
		definition, ok := definitions[string(reply.Name())]
		if !ok { // A name that two messages have is qualified.
			definition = definitions[strings.TrimPrefix(string(reply.FullName()), "borgcell.")]
		}
		if len(definition.Properties) != reply.Fields().Len() {
			t.Errorf("%s is out of date in openapi.json: %s", reply.Name(), remedy)
		}
	}
}

func TestAPageThatIsJoinedToOthersHoldsOnlyItsItems(t *testing.T) {
	for _, method := range masterMethods() {
		fields := method.Output().Fields()
		if method.IsStreamingServer() && form.Of(string(method.Name()), "") == form.List && (fields.Len() != 1 || !fields.Get(0).IsList() || fields.Get(0).Message() == nil) {
			t.Errorf("the gateway would lose some of %s", method.Output().Name())
		}
	}
}
