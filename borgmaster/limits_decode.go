package borgmaster

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"borgcell/borgmaster/gateway"
	"borgcell/borgmaster/throttle"
)

// objectSize is charged for each message in a request, since an empty one takes two bytes to send and hundreds to hold.
const objectSize = 128

// decodeWithin charges a request to hold, and only then decodes it.
func decodeWithin(hold *throttle.Hold, encoded []byte, request proto.Message) error {
	objects := countObjects(encoded, request.ProtoReflect().Descriptor(), 0)
	if objects > gateway.MaxObjects {
		return gateway.ErrTooManyObjects
	}
	if err := hold.Take(throttle.Bytes, int64(len(encoded)+objects*objectSize)); err != nil {
		return err
	}
	if err := proto.Unmarshal(encoded, request); err != nil {
		return status.Errorf(codes.InvalidArgument, "the request is malformed: %v", err)
	}
	return nil
}

// countObjects adds the messages inside an encoded one to count. It stops past the limit, and where the decoder would.
func countObjects(encoded []byte, message protoreflect.MessageDescriptor, count int) int {
	fields := message.Fields()
	for len(encoded) > 0 && count <= gateway.MaxObjects {
		number, kind, length := protowire.ConsumeField(encoded)
		if length < 0 {
			break
		}
		if field := fields.ByNumber(number); kind == protowire.BytesType && field != nil && field.Message() != nil {
			if !field.IsMap() {
				count++
			}
			_, _, tag := protowire.ConsumeTag(encoded)
			inner, _ := protowire.ConsumeBytes(encoded[tag:])
			count = countObjects(inner, field.Message(), count)
		}
		encoded = encoded[length:]
	}
	return count
}
