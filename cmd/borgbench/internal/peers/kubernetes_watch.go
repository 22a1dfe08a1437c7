//go:build linux

package peers

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"

	"google.golang.org/protobuf/encoding/protowire"
)

// bindings counts the pods that Kubernetes has ever bound to a node. It watches in protobuf,
// as the scheduler does, so that the API server encodes nothing for the benchmark's sake.
type bindings struct {
	api     *caller
	seen    map[string]bool
	version string

	count atomic.Int64
	grown chan struct{}
}

func newBindings(api *caller) *bindings {
	header := api.header.Clone()
	header.Set("Accept", kubernetesProtobuf+";stream=watch")
	return &bindings{api: newCaller(api.base, header), seen: map[string]bool{}, grown: make(chan struct{}, 1)}
}

func (b *bindings) await(ctx context.Context, count int) error {
	for b.count.Load() < int64(count) {
		select {
		case <-b.grown:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// follow goes on until it fails. A busy API server drops its watchers, and they resume.
func (b *bindings) follow(ctx context.Context) error {
	for {
		stream, err := b.api.open(ctx, http.MethodGet, podsPath+"?watch=1&fieldSelector=spec.nodeName!%3D&resourceVersion="+b.version, "")
		if err != nil {
			return err
		}
		err = b.read(bufio.NewReader(stream))
		if stream.Close(); err != nil {
			return err
		}
	}
}

// read returns nil when the stream ends.
func (b *bindings) read(stream io.Reader) error {
	const (
		eventType, eventObject, objectRaw = 1, 2, 1
		envelopeRaw, podMetadata          = 2, 1
		metadataName, metadataVersion     = 1, 6
	)
	for event := nextFrame(stream); event != nil; event = nextFrame(stream) {
		if string(field(event, eventType)) == "ERROR" { // The version is too old, so start again from the present.
			b.version = ""
			break
		}
		metadata := field(bytes.TrimPrefix(field(event, eventObject, objectRaw), []byte("k8s\x00")), envelopeRaw, podMetadata)
		name := string(field(metadata, metadataName))
		if name == "" {
			return fmt.Errorf("the watch sent %.100q, which is not about a pod", event)
		}
		b.version, b.seen[name] = string(field(metadata, metadataVersion)), true
		b.count.Store(int64(len(b.seen)))
		select {
		case b.grown <- struct{}{}:
		default:
		}
	}
	return nil
}

// nextFrame returns nil if there is no whole one.
func nextFrame(stream io.Reader) []byte {
	var size uint32
	if binary.Read(stream, binary.BigEndian, &size) != nil {
		return nil
	}
	frame := make([]byte, size)
	if _, err := io.ReadFull(stream, frame); err != nil {
		return nil
	}
	return frame
}

// field returns the bytes at the end of a path of field numbers, or nil.
func field(message []byte, path ...protowire.Number) []byte {
	for len(path) > 0 {
		number, kind, size := protowire.ConsumeField(message)
		switch {
		case size < 0:
			return nil
		case number == path[0] && kind == protowire.BytesType:
			message, _ = protowire.ConsumeBytes(message[protowire.SizeTag(number):])
			path = path[1:]
		default:
			message = message[size:]
		}
	}
	return message
}
