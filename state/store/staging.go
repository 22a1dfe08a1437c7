package store

import (
	"context"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/proto"
)

// A commit too large for one transaction takes three steps: its chunks are
// staged, one marker publishes them, and they are unpacked to their own keys.
// The marker is the commit point. Whoever takes over finishes the unpacking if it
// is there and throws the chunks away if it is not, so nobody sees half a commit.

func (w *Writer) stage(ctx context.Context, chunks []*Chunk) error {
	for i, chunk := range chunks {
		value, err := proto.Marshal(chunk)
		if err != nil {
			return err
		}
		if err := w.fenced(ctx, clientv3.OpPut(numbered(stagePrefix, uint64(i)), string(value))); err != nil {
			return err
		}
	}
	return nil
}

func (w *Writer) unpack(ctx context.Context, chunks []*Chunk) error {
	for _, chunk := range chunks {
		if err := w.fenced(ctx, operations(chunk)...); err != nil {
			return err
		}
	}
	return w.fenced(ctx, clientv3.OpDelete(publishedKey), clientv3.OpDelete(stagePrefix, clientv3.WithPrefix()))
}

func (w *Writer) recoverStaged(ctx context.Context) error {
	stored, err := w.client.Txn(ctx).Then(clientv3.OpGet(publishedKey), clientv3.OpGet(stagePrefix, clientv3.WithPrefix())).Commit()
	if err != nil {
		return err
	}
	published, staged := stored.Responses[0].GetResponseRange().Count > 0, stored.Responses[1].GetResponseRange().Kvs
	if len(staged) == 0 {
		return nil
	}
	var chunks []*Chunk
	for i := 0; published && i < len(staged); i++ {
		chunks = append(chunks, &Chunk{})
		if err := proto.Unmarshal(staged[i].Value, chunks[i]); err != nil {
			return err
		}
	}
	return w.unpack(ctx, chunks)
}
