package operate

import (
	"bytes"
	"context"
	"io"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"

	"google.golang.org/grpc"

	"borgcell/borgmaster/backup"
	"borgcell/cell"
	"borgcell/cell/api"
)

type backingUp struct {
	api.MasterClient
	script[api.BackupData]
}

func (m *backingUp) Backup(ctx context.Context, _ *api.BackupRequest, _ ...grpc.CallOption) (grpc.ServerStreamingClient[api.BackupData], error) {
	return scriptedStream[api.BackupData]{ctx: ctx, script: &m.script}, nil
}

func TestABackupStartsAgainWhenItsMasterFailsHalfWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var file bytes.Buffer
		noHistory := func(func(uint64, []*cell.Event) error) error { return nil }
		if _, err := backup.Write(&file, backup.Source{Cell: "test", Authority: []byte("key"), History: noHistory}); err != nil {
			t.Fatal(err)
		}
		half, whole := &api.BackupData{Data: file.Bytes()[:file.Len()/2]}, &api.BackupData{Data: file.Bytes()}
		r, dir := newRig(nil), t.TempDir()
		r.Master = &backingUp{script: script[api.BackupData]{[]step[api.BackupData]{{reply: half}, {err: errOutage}, {reply: whole}, {err: io.EOF}}}}
		_, err := r.Backup(t.Context(), filepath.Join(dir, "cell"))
		r.expect(t, err, 0, "Lost the cell")
		saved, _ := os.ReadFile(filepath.Join(dir, "cell"))
		if left, _ := os.ReadDir(dir); !bytes.Equal(saved, file.Bytes()) || len(left) != 1 {
			t.Errorf("it saved %d of %d bytes, and left %v", len(saved), file.Len(), left)
		}
	})
}
